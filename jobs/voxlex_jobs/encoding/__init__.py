"""Encoding models: voxelwise ridge regression from stimulus features, cross-validated."""
