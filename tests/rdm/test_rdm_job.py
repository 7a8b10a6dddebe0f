import numpy as np
import pytest

from patterns import files
from voxlex.problems import InputError
from voxlex_jobs.patterns import load
from voxlex_jobs.rdm import job
from voxlex_jobs.rdm.distances import rdm
from voxlex_jobs.rdm.figures import scaling
from voxlex_jobs.rdm.kind import RDMS, load_rdms, mean_rdms
from voxlex_jobs.rdm.noise import shared_noise
from voxlex_jobs.rdm.toolbox import from_rsatoolbox, to_rsatoolbox, write_tables
from voxlex_jobs.selection.rule import Rule, Stage

OPTIONS = [
    {},
    {"runs": "average"},
    {"metric": "cosine", "standardize": "none"},
    {"metric": "euclidean"},
    {"metric": "crossnobis"},
    {"metric": "crossnobis", "standardize": "voxel"},
    {"metric": "crossnobis", "noise": "diagonal"},
]


def step(patterns="@patterns", **parameters):
    return {"job": "rdm", "patterns": patterns, **parameters}


def test_the_job_is_pinned_to_its_version(run, tmp_path):
    steps = {f"rdm{n}": step(**options) for n, options in enumerate(OPTIONS)}
    workspace = run({"patterns": files.tables(tmp_path / "data", files.responses()), **steps})
    found = [float(workspace.table(name).distance[7]) for name in steps]
    assert job.Rdm.version == 1
    assert found == pytest.approx(
        [0.96452, 1.02223, 0.39714, 12.76111, 0.50128, 0.62564, 0.50128], abs=1e-5
    )
    assert workspace.open("rdm0").distance.dims == ("subject", "region", "stimulus", "other")


@pytest.mark.parametrize("small_blocks", [False, True])
def test_the_graph_equals_the_plain_function(run, tmp_path, monkeypatch, small_blocks):
    if small_blocks:
        monkeypatch.setattr(load, "BLOCK_BYTES", 4 * 40 * 17)
        monkeypatch.setattr(job, "BLOCK_BYTES", 4 * 40 * 17 * 4)
    response = files.responses()
    response[2, 3] = np.nan
    counts = {"all": 60, "back": "all", "front": 8}
    steps = {
        "patterns": files.images(tmp_path / "data", response),
        "atlas": files.atlas(tmp_path),
        "kept": {"job": "select.stability", "patterns": "@patterns", "regions": "@atlas"},
    }
    steps["kept"]["voxels"] = counts
    workspace = run(steps | {f"rdm{n}": step("@kept", **o) for n, o in enumerate(OPTIONS)})
    regions = [(slice(None), 60), (slice(40), None), (slice(40, 100), 8)]
    for n, options in enumerate(OPTIONS):
        expected = [
            rdm(response[:, :, part], rule=Rule((Stage("stability", {"all": count}),)), **options)
            for part, count in regions
        ]
        loaded = load_rdms(workspace.results(f"rdm{n}"))
        assert loaded.regions == list(counts)
        np.testing.assert_allclose(loaded.distance[0], expected, atol=1e-9)
    stored = load_rdms(workspace.results("rdm0"), variable="noise").distance[0, 2]
    rule = Rule((Stage("stability", {"all": 8}),))
    np.testing.assert_allclose(stored, shared_noise(response[:, :, 40:100], rule=rule), atol=1e-6)


def test_a_region_too_small_for_the_metric_is_nan_and_reported(run, tmp_path):
    kept = {"job": "select.stability", "patterns": "@patterns", "regions": "@atlas"}
    steps = {"patterns": files.images(tmp_path / "data", files.responses())}
    steps |= {"atlas": files.atlas(tmp_path), "kept": kept | {"voxels": {"back": 1, "front": 9}}}
    workspace = run(steps | {"rdm": step("@kept")})
    assert set(workspace.table("rdm").region) == {"front"}
    assert "45 of 45 pairs in 'back'" in files.notes(workspace, "rdm")


def test_stability_across_two_runs_is_refused_before_any_work(run, tmp_path):
    steps = {
        "patterns": files.tables(tmp_path / "data", files.responses(runs=2)),
        "kept": {"job": "select.stability", "patterns": "@patterns"},
    }
    with pytest.raises(InputError, match=r'Subject 01 has two runs.*three.*runs = "average"'):
        run(steps | {"rdm": step("@kept")})
    assert not list((tmp_path / "workspace").rglob("zarr.json"))
    assert len(run(steps | {"rdm": step("@kept", runs="average")}).table("rdm")) == 45


def test_sizes_past_the_limits_are_refused(run, tmp_path, monkeypatch):
    patterns = files.tables(tmp_path / "data", files.responses())
    monkeypatch.setattr(job, "MAX_SYSTEM", 20)
    with pytest.raises(InputError, match='noise = "diagonal"'):
        run({"patterns": patterns, "rdm": step(metric="crossnobis")})
    monkeypatch.setattr(job, "MAX_ENTRIES", 399)
    with pytest.raises(InputError, match="past the limit"):
        run({"patterns": patterns, "rdm": step()})


@pytest.fixture
def two_subjects(run, tmp_path):
    files.tables(tmp_path / "data", files.responses(1, stimuli=8), subject="02")
    lines = "".join(f"S{n},${n % 3}$\n" for n in range(10))
    (tmp_path / "kinds.csv").write_text("Stimulus,Category\n" + lines)
    patterns = files.tables(tmp_path / "data", files.responses())
    steps = {"patterns": patterns, "rdm": step(categories=str(tmp_path / "kinds.csv"))}
    return run(steps).results("rdm")


def test_subjects_with_different_stimuli_are_joined_by_label(two_subjects):
    rdms = load_rdms(two_subjects)
    assert rdms.subjects == ["01", "02"] and np.isnan(rdms.distance[1, 0, 8:]).all()
    np.testing.assert_allclose(rdms.distance[1, 0, :8, :8], rdm(files.responses(1, stimuli=8)))
    expected = np.nanmean(rdms.distance[:, 0], axis=0)
    np.testing.assert_allclose(mean_rdms(two_subjects)[1]["all"], expected)


def test_the_heat_map_is_ordered_by_category(two_subjects):
    (_, heat), (_, scatter) = RDMS.figures(two_subjects)
    order = sorted(range(10), key=lambda n: n % 3)
    expected = mean_rdms(two_subjects)[1]["all"][np.ix_(order, order)]
    np.testing.assert_allclose(heat.axes[0].images[0].get_array().filled(0), expected)
    assert [text.get_text() for text in scatter.legends[0].texts] == ["$0$", "$1$", "$2$"]


def test_scaling_recovers_points_in_a_plane():
    from scipy.spatial.distance import pdist, squareform

    distances = pdist(np.random.default_rng(0).normal(size=(9, 2)))
    np.testing.assert_allclose(pdist(scaling(squareform(distances) ** 2)), distances)


def test_a_round_trip_through_rsatoolbox(run, two_subjects, tmp_path):
    theirs = to_rsatoolbox(two_subjects)
    assert theirs.dissimilarity_measure == "correlation"
    theirs.reorder(np.arange(10)[::-1])
    write_tables(from_rsatoolbox(theirs), tmp_path / "out")
    back = run({"back": {"job": "read.rdms", "files": f"{tmp_path}/out/*"}}).results("back")
    np.testing.assert_allclose(
        RDMS.tables(back)["distances"].distance, RDMS.tables(two_subjects)["distances"].distance
    )

    with pytest.raises(InputError, match="Did you mean 'stimulus'"):
        from_rsatoolbox(theirs, stimulus="stimuli")
    theirs.rdm_descriptors["subject"][0] = "../up"
    with pytest.raises(InputError, match="cannot be part of a file's name"):
        write_tables(from_rsatoolbox(theirs), tmp_path / "other")


@pytest.mark.parametrize("metric", ["correlation", "crossnobis"])
def test_selected_noise_is_not_reliable(run, tmp_path, metric):
    noise = np.random.default_rng(0).normal(size=(5, 40, 3000))
    steps = {
        "patterns": files.images(tmp_path / "data", noise, shape=(30, 10, 10)),
        "kept": {"job": "select.stability", "patterns": "@patterns", "voxels": 50},
        "rdm": step("@kept", metric=metric),
    }
    # Three standard deviations. Selecting once, on all runs, gives 1.
    assert run(steps).metrics("rdm").discriminability[0] == pytest.approx(0.5, abs=0.21)
