"""Tables beside pandas, word vectors beside gensim, and `check`, on simulated files."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from harness import VOXLEX, Race, Table, best_of, command, peer
from voxlex_jobs.inputs.tables import read_table

GENSIM = (
    "import sys; from gensim.models import KeyedVectors;"
    "KeyedVectors.load_word2vec_format(sys.argv[1])"
)
# The command itself, less the exit status by which it reports faults.
CHECK = "import sys; from voxlex.cli.main import invoke; invoke(sys.argv[1:])"


def read_numbers(path):
    table = read_table(path)
    return table.labels(table.columns[0]), table.matrix(table.columns[1:])


def race_tables(folder):
    race, rng, path = Race(), np.random.default_rng(0), folder / "table.tsv"
    for rows, columns, files in ((60, 20_000, 1), (600, 20_000, 1), (100, 2, 1000)):
        line = "\t".join(f"{value:.6g}" for value in rng.normal(size=columns))
        header = "\t".join(["stimulus", *(f"v{n}" for n in range(columns))])
        path.write_text("\n".join([header, *(f"s{n}\t{line}" for n in range(rows))]))

        def timed(read, files=files):
            return best_of(lambda: [read(path) for _ in range(files)], 2)

        theirs = timed(lambda path: pd.read_csv(path, sep="\t", index_col=0).to_numpy())
        work = f"{files:,} × a table of {rows} × {columns:,} numbers"
        race.add(work, peer("pandas"), theirs, timed(read_numbers))


def measure_vectors(folder):
    rng, path = np.random.default_rng(0), folder / "vectors.vec"
    lines = [" ".join(f"{value:.5f}" for value in row) for row in rng.normal(size=(1000, 300))]
    table = Table("Text file of vectors", "Reader", "Seconds", "Peak memory, MB")
    for count in (20_000, 200_000):
        with path.open("w") as file:
            file.write(f"{count} 300\n")
            file.writelines(f"w{n} {lines[n % 1000]}\n" for n in range(count))
        size = f"{count:,} words, {path.stat().st_size / 1e6:.0f} MB"
        runs = {}
        for name, words in (("all words", ""), ("60 `stimuli`", [f"w{n}" for n in range(60)])):
            step = '[steps.vectors]\njob = "read.features"\nfile = "vectors.vec"\n'
            (folder / "study.toml").write_text(step + f"stimuli = {words}" * bool(words))
            arguments = ("run", folder / "study.toml", "--workspace", folder / "workspace")
            runs[f"`read.features`, {name}"] = command(*VOXLEX, *arguments)
        if count == 20_000:
            runs[peer("gensim")] = command(sys.executable, "-c", GENSIM, path)
        for name, run in runs.items():
            table.row(size, name, f"{run.seconds:.1f}", f"{run.peak_mb:.0f}")


def measure_check(folder):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from faulty_study import write_study

    table = Table("Subjects", "Faults planted", "Found", "Seconds", "Peak memory, MB")
    for subjects in (200, 2000):
        study, planted = write_study(folder / str(subjects), subjects, every=2)
        run = command(sys.executable, "-c", CHECK, "check", study, "--json", "-w", folder / "none")
        said = {}
        for problem in json.loads(run.output)["problems"]:
            said[problem["subject"]] = said.get(problem["subject"], "") + problem["message"]
        found = sum(fault.words in said.get(subject, "") for subject, fault in planted.items())
        cells = (f"{count:,}" for count in (subjects, len(planted), found))
        table.row(*cells, f"{run.seconds:.1f}", f"{run.peak_mb:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parts = {"tables": race_tables, "vectors": measure_vectors, "check": measure_check}
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
