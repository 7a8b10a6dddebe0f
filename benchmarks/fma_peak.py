"""One core's peak rate of float32 multiply-adds, from a loop that does nothing else."""

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from harness import best_of
from voxlex_jobs.kernels.registers import Vectors

CHAINS = 12  # independent sums: enough to hide the latency of every FMA unit


@intrinsic
def spin(_, memory, rounds):
    def generate(*call):
        v = Vectors(*call)
        memory, rounds = v.arguments
        factor = v.load(memory.data, 0)
        sums = [cgutils.alloca_once_value(v.builder, v.load(memory.data, n)) for n in range(CHAINS)]
        with cgutils.for_range(v.builder, rounds):
            for total in sums:
                v.builder.store(v.fma(v.builder.load(total), factor, factor), total)
        for n, total in enumerate(sums):
            v.store(v.builder.load(total), memory.data, n * v.lanes)
        return ir.IntType(64)(2 * CHAINS * v.lanes)

    return numba.int64(memory, rounds), generate


@numba.njit
def flops_per_round(memory, rounds):
    return spin(memory, rounds)


def peak_flops(rounds=20_000_000):
    flops = flops_per_round(np.zeros(256, np.float32), 1) * rounds
    return flops / best_of(lambda: flops_per_round(np.zeros(256, np.float32), rounds), 5)


if __name__ == "__main__":
    print(f"{peak_flops() / 1e9:.0f} GFLOP/s")
