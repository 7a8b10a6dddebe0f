"""Whole-brain maps: their kind of result, figures, NIfTI export and voxel geometry."""
