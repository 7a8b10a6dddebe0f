"""From files to an RSA table: order never matters, and labels stay data."""

import itertools

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from voxlex import InputError, Workspace

SHAPE, AFFINE = (4, 3, 2), np.diag([3.0, 3, 3, 1])
RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(5, 3))
#: (subject, run, x, y, z, stimulus)
BETAS = (RNG.normal(size=(2, 3, *SHAPE, 5)) + RNG.normal(size=(*SHAPE, 3)) @ FEATURES.T).astype("f")
HALVES = np.broadcast_to(np.uint8([1, 1, 2, 2])[:, None, None], SHAPE)
UPRIGHT = [[0, 1], [1, 1], [2, 1]]


def write_study(
    folder, *, subjects="ab", runs="123", stimuli="vwxyz", regions="LR", turn=UPRIGHT, seed=None
):
    """`seed` shuffles the rows and columns of every table, and `turn` reorients the images."""

    def table(name, frame):
        if seed is not None:
            frame = frame.sample(frac=1, random_state=seed).sample(
                frac=1, random_state=seed, axis=1
            )
        frame.to_csv(folder / name, index=False)
        return str(folder / name)

    rows = []
    for s, r in itertools.product(range(2), range(3)):
        image = nib.Nifti1Image(BETAS[s, r], AFFINE)
        nib.save(image.as_reoriented(turn if r != s else UPRIGHT), folder / f"{s}{r}.nii")
        rows += [(subjects[s], runs[r], name, f"{s}{r}.nii", n) for n, name in enumerate(stimuli)]
    nib.save(nib.Nifti1Image(HALVES, AFFINE).as_reoriented(turn), folder / "atlas.nii")
    betas = pd.DataFrame(rows, columns=["subject", "run", "stimulus", "path", "volume"])
    names = table("labels.csv", pd.DataFrame({"index": [1, 2], "name": list(regions)}))
    model = pd.DataFrame(FEATURES, columns=["f", "g", "h"]).assign(stimulus=list(stimuli))
    steps = {
        "betas": {"job": "read.betas", "table": table("betas.csv", betas), "space": "MNI"},
        "atlas": {"job": "read.atlas", "image": str(folder / "atlas.nii"), "labels": names},
        "model": {"job": "read.features", "file": table("model.csv", model)},
        "stable": {
            "job": "select.stability",
            "patterns": "@betas",
            "regions": "@atlas",
            "voxels": 8,
        },
        "brain": {"job": "rdm", "patterns": "@stable"},
        "rsa": {"job": "rsa", "brain": "@brain", "models": {"m": "@model"}},
    }
    return {"steps": steps}


@pytest.fixture(scope="module")
def analyse(tmp_path_factory, client):
    def analyse(**options):
        folder = tmp_path_factory.mktemp("study")
        workspace = Workspace(folder / "workspace")
        workspace.run(write_study(folder, **options), client=client, progress=False)
        return folder, workspace

    return analyse


@pytest.fixture(scope="module")
def plain(analyse):
    return analyse()[1].table("rsa")


@settings(max_examples=4)
@given(
    subjects=st.permutations("ab"),
    runs=st.permutations("123"),
    axes=st.permutations(range(3)),
    signs=st.tuples(*[st.sampled_from([-1, 1])] * 3),
    seed=st.integers(0, 1000),
)
@example(subjects="ba", runs="312", axes=[2, 0, 1], signs=(-1, 1, -1), seed=1)
def test_reordering_everything_changes_no_result(analyse, plain, subjects, runs, axes, signs, seed):
    turn = np.column_stack([axes, signs])
    _, workspace = analyse(subjects=subjects, runs=runs, turn=turn, seed=seed)
    pd.testing.assert_frame_equal(workspace.table("rsa"), plain, atol=1e-6)


def test_one_value_stands_for_a_list_and_a_step_for_a_table_of_models(run, tmp_path):
    steps = write_study(tmp_path)["steps"]
    run(steps, 'model.columns=["f"]', 'rsa.models={ model = "@model" }')
    for models in ("@model", '["@model"]'):
        assert run(steps, "model.columns=f", f"rsa.models={models}").last.computed == 0
    with pytest.raises(InputError, match=r"nothing is at .*absent\.tsv"):
        run(steps, "model.stimuli=absent.tsv")


def test_labels_never_become_paths_sql_or_shell_words(analyse, plain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subjects, regions = ["../odd", "odd'; --"], ["odd/..", 'odd") or ("1']
    stimuli = ["$(touch odd)", "`odd`", "odd%s :name ?", "odd\\*", "odd{0}"]
    folder, workspace = analyse(subjects=subjects, stimuli=stimuli, regions=regions)
    assert not [*tmp_path.iterdir(), *folder.parent.glob("odd*"), *folder.rglob("*odd*")]

    found = workspace.query("select region, rho from rsa").set_index("region").rho
    np.testing.assert_allclose(found[regions], plain.rho, atol=1e-6)
    assert set(workspace.metrics("brain").subject) == set(subjects)
    distance = workspace.open("brain", subject=subjects[1]).distance
    assert set(distance.stimulus.values) == set(stimuli)

    workspace.export("stable", tmp_path / "out" / "masks.nii")
    written = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.*")]
    assert len(written) > 2 and {path.parent.name for path in written} == {"out"}
    assert all(set(path.name).isdisjoint("'\"; ()") for path in written)
