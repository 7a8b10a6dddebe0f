"""Models of the stimulus images: Gabor wavelets and a bag of visual words."""
