"""`voxlex demo`: both papers on a simulated study, beside what was planted in it."""

import tempfile
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from voxlex.cli.output import heading, print_table, say
from voxlex.problems import InputError
from voxlex.workspace import Workspace

if TYPE_CHECKING:
    from voxlex_jobs.simulation.study import Simulation

SUBJECTS = 6
#: The lobes to print, and the models whose structure was planted in each.
PLANTED = {"temporal": ("semantic", "category"), "occipital": ("visual",), "frontal": ()}


def demo(directory: Path = Path("demo"), /) -> None:
    """Simulate a small study, run both papers' analyses, and write a report.

    Parameters
    ----------
    directory
        Where to write the data, the workspace and the report.
    """
    from voxlex_jobs.simulation.study import Simulation

    simulation = Simulation(subjects=SUBJECTS)
    ws = Workspace(directory / "workspace")
    summary = ws.run(_study(simulation, directory))
    say(f"{summary}\nAll data are simulated.\n")
    _print_rsa(ws)
    _print_embeddings(ws)
    _print_concepts(ws, simulation)
    say(f"Wrote {ws.report(directory / 'report.html')}. Next, try:")
    say(f"  voxlex lineage rsa --workspace {directory / 'workspace'}")


def _study(simulation: "Simulation", directory: Path) -> Path:
    study = directory / "simulated" / "demo.toml"
    if not study.exists():
        if study.parent.exists():
            raise InputError(f"{study.parent} is not the demo's. Name another folder.")
        directory.mkdir(parents=True, exist_ok=True)
        # Written aside, so that an interrupted demo leaves nothing in the way of the next.
        with tempfile.TemporaryDirectory(dir=directory) as scratch:
            first = simulation.write(Path(scratch, "simulated"))
            more = files(__package__).joinpath("demo.toml").read_bytes()
            first.with_name(study.name).write_bytes(first.read_bytes() + more)
            first.parent.rename(study.parent)
    return study


def _print_rsa(ws: Workspace) -> None:
    heading("Which model fits which lobe? (Ruan et al. 2016)")
    rows = ws.results("rsa").rows()["rsa"]
    print_table(
        [
            {name: row[name] for name in ("region", "model", "rho", "p_fwe")}
            | {"found": row["p_fwe"] < 0.05, "planted": row["model"] in PLANTED[lobe]}
            for lobe in PLANTED
            for row in rows
            if row["region"] == lobe
        ]
    )
    say()


def _print_embeddings(ws: Workspace) -> None:
    heading("Do constraints from the brain bring word vectors closer to similarity ratings?")
    print_table(
        [
            {"constraints": row["region"] if row["beta"] else "none"}
            | {"beta": row["beta"], "rho": row["rho"]}
            for row in ws.results("wordsim").rows()["wordsim"]
            if row["beta"] or row["region"] == "temporal"
        ]
    )
    say("Planted: the temporal lobe and the ratings share one meaning for each word.\n")


def _print_concepts(ws: Workspace, simulation: "Simulation") -> None:
    heading("Which binary attributes does IT hold, and what lattice? (Endres et al. 2012)")
    truth = simulation.truth()
    planted = {
        frozenset(name for name, has in zip(truth.names, column, strict=True) if has)
        for column in truth.attributes.T
    }
    concepts = ws.metrics("lattice").set_index("subject")["concepts"]
    rows = []
    for subject, table in ws.table("context").groupby("subject"):
        present = table[table["present"].astype(bool)]
        found = {frozenset(objects) for _, objects in present.groupby("attribute")["object"]}
        rows.append(
            {"subject": subject, "attributes": len(found), "planted": len(planted)}
            | {"exactly as planted": len(found & planted), "concepts": concepts[str(subject)]}
        )
    print_table(rows)
    say()
