"""The science, one subpackage per subject: jobs, plain NumPy functions and numba kernels."""
