"""What the kernels of several subjects share: vector code, matrix tiles and threads."""
