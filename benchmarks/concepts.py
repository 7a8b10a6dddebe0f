"""Speed of lattices, the VBEM sweep and the similarity order test, beside their peers.

python benchmarks/concepts.py [enumeration] [workspace] [covers] [sweep] [order] [scaling]
"""

import gc
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from statistics import geometric_mean

import numpy as np

import voxlex
from harness import CORES, SHARED, Race, Table, best_of, peer
from voxlex_jobs.attributes.choice import learn_attributes
from voxlex_jobs.attributes.planted import Planted
from voxlex_jobs.concepts.formats import read_context
from voxlex_jobs.concepts.lattice import concept_lattice
from voxlex_jobs.order.conditionals import Conditional, order_test

CONTEXTS = SHARED / "data/contexts"


def contexts():
    for name in ("mushroom", "msweb", "tictactoe", "adult", "chess"):
        yield name, read_context(CONTEXTS / f"fimi/{name}.dat").present, 1200 * (name == "chess")
    rng = np.random.default_rng(2012)
    yield "random 2,000 × 80, density 0.15", rng.random((2000, 80)) < 0.15, 0
    yield "random 150 × 40, density 0.5", rng.random((150, 40)) < 0.5, 0


def pyfim(transactions, min_support):
    """pyfim's best miner: its name, its time with and without garbage collection, and its count.

    Its other variants, and sam, relim, ista and apriori, were no faster on tictactoe.
    """
    import fim

    def timed(miner, variant):
        times = []
        while len(times) < 5 and sum(times) < 0.3:
            start = time.perf_counter()
            found = miner(transactions, target="c", supp=-max(min_support, 1), algo=variant)
            times.append(time.perf_counter() - start)
            count = len(found)
            del found
        return min(times), count, miner, variant

    gc.disable()
    trials = [timed(fim.eclat, "o"), timed(fim.eclat, "r"), timed(fim.fpgrowth, "s")]
    gc.enable()
    paused, count, miner, variant = min(trials, key=lambda trial: trial[0])
    return f"{peer('pyfim')} {miner.__name__} ({variant})", timed(miner, variant)[0], paused, count


class FimRace(Table):
    """Python's collector keeps inspecting pyfim's tuples, so pyfim is also timed with it paused."""

    def __init__(self):
        super().__init__(
            "Work", "Peer", "Peer, s", "Paused, s", "voxlex, s", "Ratio", "Ratio, paused", "Target"
        )

    def add(self, work, label, theirs, ours, target):
        ratios = [f"{t / ours:.1f}×" + " **missed**" * (t / ours < target) for t in theirs]
        self.row(work, label, *(f"{t:.3g}" for t in (*theirs, ours)), *ratios, f"{target}×")


def with_intents(table, min_support):
    return concept_lattice(table, min_support=min_support).packed_intents


def enumeration():
    """From data in memory, on one thread. voxlex also sorts the concepts, which pyfim does not."""
    race, ratios = FimRace(), []
    for name, table, least in contexts():
        label, *theirs, count = pyfim([np.flatnonzero(row).tolist() for row in table], least)
        concepts = len(with_intents(table, least))
        assert 0 <= concepts - count <= 2, "pyfim leaves out only the top and the bottom"
        ours = best_of(partial(with_intents, table, least))
        race.add(f"{name}: {concepts:,} concepts", label, theirs, ours, 3)
        ratios.append(np.divide(theirs, ours))
    usual, paused = map(geometric_mean, np.transpose(ratios))
    print(f"\nGeometric mean: {usual:.1f}×, and {paused:.1f}× paused. The target is 7×.")


def run_lattice(path, threads, **options):
    steps = {
        "context": {"job": "read.context", "file": str(path)},
        "lattice": {"job": "lattice", "context": "@context", **options},
    }
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        voxlex.Workspace(folder).run({"steps": steps}, threads=threads, progress=False)
        return time.perf_counter() - start


def workspace():
    """A fresh workspace and cluster, reading and storing. pyfim starts from lists in memory."""
    race = FimRace()
    for name, least in (("adult", 0), ("chess", 1200)):
        path = CONTEXTS / f"fimi/{name}.dat"
        lines = path.read_text().splitlines()
        label, *theirs, _ = pyfim([list(map(int, line.split())) for line in lines], least)
        for threads in dict.fromkeys((1, CORES)):
            ours = min(
                run_lattice(path, threads, min_support=least, covers=False) for _ in range(3)
            )
            race.add(f"{name} through `Workspace.run`, threads = {threads}", label, theirs, ours, 4)


def covers():
    sys.path.append(sys.path.pop(0))  # Or this script would be taken for the peer.
    import concepts

    race = Race()
    for name in ("segments", "bob-ross"):
        path = CONTEXTS / f"concepts/{name}.cxt"
        table, context = read_context(path).present, concepts.load_cxt(str(path), encoding="utf-8")
        start = time.perf_counter()
        lattice = context.lattice
        theirs = time.perf_counter() - start
        assert len(concept_lattice(table).covers) == sum(len(c.lower_neighbors) for c in lattice)
        ours = best_of(lambda table=table: concept_lattice(table).covers)
        race.add(f"{name} with covers", peer("concepts"), theirs, ours, 300)


def sweep():
    """K from 2 to 10 in 12 folds, with the fits on all runs and on halves, on one thread."""
    from threadpoolctl import threadpool_limits

    table, seconds = Table("Runs", "Seconds", "Against 48 runs", "Target"), {}
    with threadpool_limits(1):
        learn_attributes(Planted(2, runs=2).draw(0)[1], [1])
        for runs in (48, 480):
            # The signal weakens as runs are added, so that the search is equally hard.
            responses = Planted(8, runs=runs, explainable=0.03 * 48 / runs).draw(0)[1]
            seconds[runs] = best_of(partial(learn_attributes, responses, range(2, 11)), 1)
            ratio = seconds[runs] / seconds[48]
            target = "at most 1.3×" + " **missed**" * (ratio > 1.3)
            table.row(runs, f"{seconds[runs]:.2f}", f"{ratio:.2f}×", target * (runs > 48))


def brute_force(context, ratings, shuffles):
    """Equation 10 on all pairs of pairs, with their order found once. Seconds for 1,001 counts."""
    start = time.perf_counter()
    first, second = np.nonzero(~np.eye(len(context), dtype=bool))
    codes = (context @ 2 ** np.arange(context.shape[1])).astype(np.uint16)
    a, b = codes[first], codes[second]
    order = ~np.eye(len(a), dtype=bool)
    for part in (a & b, ~a & ~b, ~a | b, a | ~b):
        order &= ~part[:, None] & part == 0
    ready, rng, shares = time.perf_counter(), np.random.default_rng(0), []
    for shuffle in range(shuffles):
        places = rng.permutation(len(context)) if shuffle else np.arange(len(context))
        rated = ratings[places[first], places[second]]
        shares.append(np.count_nonzero((rated[:, None] >= rated) & order))
    seconds = ready - start + (time.perf_counter() - ready) * 1001 / shuffles
    return seconds, shares[0] / np.count_nonzero(order)


def order():
    """72 stimuli. The peer's time is scaled up from 40 shuffles."""
    race, rng = Race(), np.random.default_rng(0)
    for scale in ("7-point", "continuous"):
        for count in (2, 5, 8):
            context, ratings = rng.random((72, count)) < 0.4, np.triu(rng.random((72, 72)))
            ratings = np.ceil(7 * ratings) if scale == "7-point" else ratings
            ratings += ratings.T

            def ours(context=context, ratings=ratings):
                return order_test(Conditional.similarity(context, ratings), permutations=1000)

            theirs, mu = brute_force(context, ratings, 40)
            assert ours().mu == mu
            work = f"Equation 10, K = {count}, {scale} ratings"
            race.add(work, "NumPy brute force", theirs, best_of(ours), 300)


def scaling():
    """Time and memory for each concept, as the objects grow tenfold."""
    table = Table(
        "Objects × attributes", "Concepts", "Edges", "Concepts, s", "Covers, s", "Peak MB"
    )
    for objects in (1000, 10_000):
        cells = np.random.default_rng(0).random((objects, 60)) < 0.15
        listing = best_of(partial(with_intents, cells, 0))
        tracemalloc.start()
        lattice = concept_lattice(cells)
        tracemalloc.reset_peak()  # The search reserves pages that it never touches.
        linking = best_of(lambda lattice=lattice: lattice.covers, 1)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        sizes = f"{len(lattice):,}", f"{len(lattice.covers):,}"
        table.row(f"{objects:,} × 60", *sizes, f"{listing:.3f}", f"{linking:.2f}", f"{peak:.0f}")


if __name__ == "__main__":
    for part in (enumeration, workspace, covers, sweep, order, scaling):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
