"""Voxel selection, as a rule that can be applied again inside any training fold."""
