"""`voxlex init`."""

from pathlib import Path


def init(
    bids_dir: Path,
    *,
    output: Path = Path("study.toml"),
    derivatives: Path | None = None,
    task: str | None = None,
) -> None:
    """Look at a BIDS dataset and write a commented study file for it.

    The file goes from BOLD to each subject's dissimilarity matrix. Its comments say what was
    found, what was chosen, and how to add a model to test.

    Parameters
    ----------
    bids_dir
        The dataset.
    output
        The study file to write. It must not exist.
    derivatives
        The folder of preprocessed images. By default it is looked for under `derivatives`.
    task
        Which task to analyse. By default, the one with events and the most runs.
    """
    from voxlex.problems import InputError
    from voxlex_jobs.bids.starter import starter_study

    if output.exists() or output.is_symlink():
        raise InputError(f"{output} exists already. Remove it, or name another with --output.")
    for folder in (bids_dir, derivatives):
        if folder and not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Check the path.")
    text = starter_study(bids_dir, beside=output.parent, derivatives=derivatives, task=task)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(text, encoding="utf-8")
    print(f"Wrote {output}. Read it, then try it with `voxlex check` and `voxlex run`.")
