"""How long a permutation test takes, for splitting it and for `voxlex check`."""


def permutation_seconds(permutations: int, subjects: int, voxels: int, *, tfce: bool) -> float:
    """A rough time on one core for one map."""
    return permutations * voxels * (1.2e-11 * (subjects + 10) + 4e-8 * tfce)


def count_parts(permutations: int, subjects: int, voxels: int, *, tfce: bool) -> int:
    """How many tasks the permutations are worth. Each returns a map, so there are at most 128."""
    seconds = permutation_seconds(permutations, subjects, voxels, tfce=tfce)
    return min(1 << int(seconds / 0.2).bit_length(), 128, permutations)
