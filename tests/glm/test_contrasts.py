import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_data import AFFINE, EVENTS, SHAPE, TR, refusal, signal
from voxlex.problems import InputError
from voxlex_jobs.glm.expressions import contrast_weights

LABELS = ["face", "house", "01", "1", "2", "left-hand", "left", "big cat", "a+b", "go (fast)"]


@pytest.mark.parametrize(
    ("expression", "weights"),
    [
        ("face-house", {"face": 1, "house": -1}),
        (" FACE − house ", {"face": 1, "house": -1}),
        ("(face + big cat)/2 - house", {"face": 0.5, "big cat": 0.5, "house": -1}),
        ("1/4*face + house*0.5 - 2e0 * left", {"face": 0.25, "house": 0.5, "left": -2}),
        ("2*01 - 1 - 2", {"01": 2, "1": -1, "2": -1}),
        ("left-hand - left", {"left-hand": 1, "left": -1}),
        ("-(a+b - go (fast))", {"a+b": -1, "go (fast)": 1}),
        ("`not-here` - face", {"not-here": 1, "face": -1}),
    ],
)
def test_expressions(expression, weights):
    assert contrast_weights(expression, LABELS) == weights


@pytest.mark.parametrize(
    "expression", ["", "face -", "(face", "face * house", "face/0", "face - face", "(" * 5000]
)
def test_bad_expressions_are_refused(expression):
    with pytest.raises(InputError, match="The contrast"):
        contrast_weights(expression, LABELS)


@given(st.lists(st.sampled_from([*LABELS, *"+-*/()` .e0", "1e999"])).map("".join))
def test_any_text_gives_weights_or_a_refusal(expression):
    try:
        weights = contrast_weights(expression, LABELS)
    except InputError as error:
        assert "contrast" in str(error)
    else:
        assert weights and np.isfinite(list(weights.values())).all()


@pytest.mark.filterwarnings("ignore")
def test_maps_over_runs_agree_with_nilearn(dataset, run):
    import pandas as pd
    from nilearn.glm.first_level import FirstLevelModel

    images = [signal(volumes=60 + 10 * n, seed=n) for n in range(3)]
    for number, values in enumerate(images, 1):
        dataset.run(f"sub-01_task-t_run-{number}", values)
    contrasts = {"faces": "face - house", "alive": "(face + cat)/2 - house"}
    maps = run(dataset.fit(contrasts=contrasts, noise="ols")).open("betas").sel(subject="01")

    events = pd.DataFrame(EVENTS, columns=["onset", "duration", "trial_type"])
    mask = nib.Nifti1Image(np.ones(SHAPE, np.uint8), AFFINE)
    model = FirstLevelModel(
        TR, hrf_model="spm", high_pass=1 / 128, noise_model="ols", mask_img=mask
    )
    model.fit([nib.Nifti1Image(values, AFFINE) for values in images], [events] * 3)
    for name, expression in contrasts.items():
        theirs = model.compute_contrast([expression] * 3, output_type="all")
        for ours, key in ((maps.t, "stat"), (maps.effect, "effect_size")):
            expected = theirs[key].get_fdata().ravel()
            tolerance = 0.01 * np.abs(expected).max()  # nilearn convolves on a grid
            np.testing.assert_allclose(ours.sel(contrast=name), expected, atol=tolerance)


def test_a_run_without_a_condition_has_no_part_in_its_contrast(dataset, run):
    dataset.run()
    dataset.run("sub-01_task-t_run-2", events=[event for event in EVENTS if event[2] != "cat"])
    betas = run(dataset.fit(contrasts={"c": "cat - face"})).open("betas").squeeze()
    first = betas.response.sel(run="1")
    expected = first.sel(stimulus="cat") - first.sel(stimulus="face")
    np.testing.assert_allclose(betas.effect, expected, atol=1e-5)


def test_names_that_no_run_has_are_refused(dataset, run):
    dataset.run()
    message = refusal(run, dataset.fit(contrasts={"c": "face - hose"}, nuisance_conditions="cart"))
    assert "Did you mean 'house'" in message and "Did you mean 'cat'" in message
