"""Responses to stimuli, by run and voxel: what the GLM gives and what most analyses take."""
