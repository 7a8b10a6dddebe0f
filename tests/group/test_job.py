import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from maps.brains import CENTRE, POINTS, write_atlas, write_study
from voxlex.problems import InputError, collect_notes
from voxlex.summary import RunError
from voxlex_jobs.group.job import Group
from voxlex_jobs.group.participants import read_sample
from voxlex_jobs.group.peaks import find_peaks
from voxlex_jobs.group.permutation import group_test
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.simulation.study import Simulation

PARTICIPANTS = """participant_id	group	age	sex
sub-01	patient	31.5	F
sub-02	control	24	M
sub-03	patient	45	M
sub-04	control	29	F
sub-05	patient	52	F
sub-06	control	38	F
sub-07	patient	27	M
sub-08	control	61	M
sub-99	sibling	n/a	n/a
"""
SUBJECTS = [f"0{n}" for n in range(1, 9)]
GROUP = {"job": "group", "maps": "@light"}


def sample(folder, text, subjects=SUBJECTS, **options):
    (folder / "participants.tsv").write_bytes(text.encode())
    options = {"groups": "group", "compare": None, "slope": None, "covariates": [], **options}
    return read_sample(subjects, folder / "participants.tsv", **options)


def test_a_planted_blob_is_found_where_it_was_planted(run, tmp_path):
    steps = write_study(tmp_path) | {"atlas": write_atlas(tmp_path)}
    for correction in ("max", "tfce", "fdr"):
        steps[correction] = {**GROUP, "correction": correction, "atlas": "@atlas"}
    ws = run(steps)
    away = np.linalg.norm(POINTS - CENTRE, axis=-1).ravel()
    for correction in ("max", "tfce", "fdr"):
        maps, peaks = ws.open(correction).sel(model="planted"), ws.table(correction)
        found = (maps.p_fdr if correction == "fdr" else maps.p_fwe).values <= 0.05
        assert found[away < 5].all()
        assert found[away > 13].mean() <= 0.02
        top = peaks[peaks["map"] == "planted"].iloc[0]
        assert np.linalg.norm(top[["x", "y", "z"]] - CENTRE) < 8
        assert (top.region, top.t) == ("Fusiform_R", pytest.approx(maps.t.max().values))
        assert ws.plot(correction).axes

    rho = ws.open("light").rho.sel(model="planted").values.astype(float)
    np.testing.assert_allclose(ws.open("max").t.sel(model="planted"), stats.ttest_1samp(rho, 0)[0])
    assert Group.version == 2
    summary = ws.table("tfce", "group_tests").set_index("map").loc["planted"]
    pinned = ws.open("tfce").sel(model="planted").tfce.max().values, summary.n_significant
    assert pinned == pytest.approx((326297.9, 119), rel=1e-4)
    assert (summary.permutations, summary.least_p, summary.dof) == (256, 1 / 256, 7)


def test_two_samples_and_slopes_with_covariates(run, tmp_path):
    (tmp_path / "participants.tsv").write_text(PARTICIPANTS)
    shared = {**GROUP, "participants": str(tmp_path / "participants.tsv"), "permutations": 300}
    steps = write_study(tmp_path)
    steps["two"] = {**shared, "groups": "group", "compare": ["patient", "control"]}
    steps["two"]["covariates"] = ["age", "sex"]
    steps["slope"] = {**shared, "slope": "age", "equal_variance": True}
    ws = run(steps)
    rho = ws.open("light").rho.sel(model="other").values
    people = pd.read_table(tmp_path / "participants.tsv")[:8]
    covariates = np.c_[people.age, people.sex == "F"]
    for step, options in {
        "two": {"tested": people.group == "patient", "covariates": covariates},
        "slope": {"tested": people.age, "equal_variance": True},
    }.items():
        expected, found = group_test(rho, permutations=300, **options), ws.open(step)
        for name in ("effect", "t", "p", "p_fwe"):
            np.testing.assert_allclose(found[name].sel(model="other"), getattr(expected, name))
    null = np.median(ws.open("two")["maximum"].sel(model="other").values)
    assert (Group.version, null) == (2, pytest.approx(7.3537, rel=1e-3))
    assert ws.open("two").attrs["effect"] == "patient - control"
    assert ws.table("two").empty
    assert {"region", "x", "p_fwe"} <= set(ws.table("two").columns)


def test_the_order_of_subjects_and_of_their_axes_changes_nothing(run, tmp_path):
    group = {"group": {**GROUP, "permutations": 100, "correction": "tfce"}}
    ws = run(write_study(tmp_path / "plain") | group)
    plain, peaks = ws.open("group").load(), ws.table("group")

    def turn(subject, image):
        return image.as_reoriented([[1, -1], [0, 1], [2, -1]]) if subject in ("02", "07") else image

    ws = run(write_study(tmp_path / "mixed", SUBJECTS[::-1], change=turn) | group)
    for name in ("t", "tfce", "p_fwe"):
        np.testing.assert_allclose(ws.open("group")[name], plain[name], rtol=1e-5)
    pd.testing.assert_frame_equal(ws.table("group"), peaks)


def test_voxels_that_a_subject_lacks_are_nan_and_reported(run, tmp_path):
    def crop(subject, image):
        image.dataobj[7:] *= subject != "03"
        return image

    ws = run(write_study(tmp_path, 6, change=crop) | {"group": GROUP})
    t = ws.open("group").t
    assert t[:, t.i.values >= 7].isnull().all()
    assert t[:, t.i.values < 6].notnull().mean() > 0.9
    assert "Subject 03 alone lacks" in str(ws.results("group")[0].manifest["warnings"])


def test_contrasts_of_a_glm_agree_with_nilearns_second_level(run, tmp_path):
    from nilearn.glm.second_level import SecondLevelModel

    simulation = Simulation(subjects=4, runs=2, stimuli=8, shape=(12, 14, 12))
    simulation.write(tmp_path / "data")
    root = tmp_path / "data" / "bids"
    derivatives = root / "derivatives" / "simulated"
    first, second = simulation.truth().names[:2]
    ws = run(
        {
            "bold": {
                "job": "read.bids",
                "root": str(root),
                "derivatives": str(derivatives),
            },
            "betas": {"job": "glm", "bold": "@bold", "contrasts": {"a/b": f"{first} - {second}"}},
            "group": {"job": "group", "maps": "@betas"},
        }
    )
    ws.export("betas", tmp_path / "out" / "betas.nii")
    ws.export("group", tmp_path / "group.nii")
    effects = sorted((tmp_path / "out").glob("sub-*_contrast-aB_desc-betas_stat-effect_*.nii"))
    assert len(effects) == 4
    ours = nib.load(tmp_path / "group.nii")
    tested = np.isfinite(ours.get_fdata())
    images = [nib.Nifti1Image(np.nan_to_num(nib.load(f).get_fdata()), ours.affine) for f in effects]
    model = SecondLevelModel(mask_img=nib.Nifti1Image(tested.astype(np.uint8), ours.affine))
    model.fit(images, design_matrix=pd.DataFrame({"mean": [1] * 4}))
    theirs = model.compute_contrast(output_type="stat").get_fdata()
    np.testing.assert_allclose(ours.get_fdata()[tested], theirs[tested], rtol=1e-4, atol=1e-5)
    assert ours.header.get_intent()[:2] == ("t test", (3,))
    assert ws.open("group").attrs["alternative"] == "two-sided"


def test_encoding_maps_are_tested_too(run, tmp_path):
    steps = write_study(tmp_path, 5)
    steps["light"] = {"job": "encode", "patterns": "@betas", "features": "@planted"}
    ws = run(steps | {"group": GROUP})
    r = ws.open("light").r.values[:, 0].astype(float)
    np.testing.assert_allclose(ws.open("group").t[0], stats.ttest_1samp(r, 0)[0])


def test_an_empty_map_stops_the_test_until_its_subject_is_excluded(run, tmp_path):
    def erase(subject, image):
        image.dataobj[subject == "02" and np.indices(image.shape[:3]).sum(axis=0) > 1] = 0
        return image

    steps = write_study(tmp_path, 4, change=erase) | {"group": GROUP}
    with pytest.raises(RunError, match="empty for subject 02"):
        run(steps)
    ws = run(steps | {"group": {**GROUP, "exclude": {"02": "no map"}}})
    assert ws.open("group").attrs["subjects"] == ["01", "03", "04"]


def test_a_map_that_no_subject_has_does_not_stop_the_others(run, tmp_path):
    steps = write_study(tmp_path, 4) | {"group": GROUP}
    level = pd.read_table(steps["planted"]["file"], index_col=0) * 0 + 1
    level.to_csv(tmp_path / "level.tsv", sep="\t")
    steps["level"] = {"job": "read.features", "file": str(tmp_path / "level.tsv")}
    steps["light"]["models"] = {"planted": "@planted", "level": "@level"}
    ws = run(steps)
    assert ws.table("group", "group_tests")["map"].tolist() == ["planted"]
    assert "'level' is empty in every" in str(ws.results("group")[0].manifest["warnings"])
    del steps["light"]["models"]["planted"]
    with pytest.raises(RunError, match=r"empty in every subject.*Correct that step"):
        run(steps)


def shifted(subject, image):
    return image.slicer[1:] if subject == "02" else image


@pytest.mark.parametrize(
    ("study", "group", "message"),
    [
        ({"space": None}, {}, 'declare it with `space = "MNI"`'),
        ({"space": "T1w"}, {}, "template space"),
        ({"change": shifted}, {}, r"different grids .*subject 02: 9 × 9 × 7.*Resample"),
        ({"subjects": 1}, {}, "at least 2 subjects"),
        ({}, {"maps": "@betas"}, "no maps to test"),
        ({}, {"maps": "@first"}, "no map for each subject"),
        ({}, {"permutations": 10**7}, "permutations"),
        ({}, {"covariates": ["age"]}, "need participants"),
    ],
)
def test_refusals(run, tmp_path, study, group, message):
    steps = write_study(tmp_path, **{"subjects": 3, "runs": 1, **study})
    with pytest.raises(InputError, match=message):
        run(steps | {"first": GROUP, "group": GROUP | group})


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\t", ";").replace("31.5", "31,5"),
        lambda text: text.replace("sub-", "").replace("\t", ", "),
        lambda text: text.replace("group", "Group").replace("45\tM", "45\tm"),
        lambda text: text.replace("sub-02\tcontrol", "sub-02\tControl"),
        lambda text: "\n".join([*text.splitlines()[:1], *text.splitlines()[:0:-1]]),
    ],
)
def test_participants_as_people_save_them(tmp_path, change):
    clean = sample(tmp_path, PARTICIPANTS, covariates=["age", "sex"])
    found = sample(tmp_path, change(PARTICIPANTS), covariates=["age", "sex"])
    assert (found.subjects, found.effect) == (SUBJECTS, "control - patient")
    np.testing.assert_array_equal(found.tested, [0, 1] * 4)
    np.testing.assert_array_equal(found.covariates, clean.covariates)


def test_a_third_group_is_left_out_with_a_note(tmp_path):
    text = PARTICIPANTS.replace("sub-03\tpatient\t45", "sub-03\tsibling\tn/a")
    with collect_notes() as notes:
        found = sample(tmp_path, text, covariates=["age"], compare=["patient", "control"])
    assert found.subjects == ["01", "02", *SUBJECTS[3:]]
    assert [topic for topic, _ in notes] == ["other groups"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sub-01", "1", "no row for subject 01"),
        ("sub-99", "02", "subject 02 has more than one row"),
        ("45", "4S", r"line 4, column 'age'.*not a number"),
        ("sub-03\tpatient", "sub-03\tpatinet", "control, patient, patinet"),
        ("24", "n/a", 'line 3.*subject 02.*exclude = { "02"'),
        ("sub-03\tpatient", "sub-03\t", "no value for subject 03"),
        ("age", "years", "no column 'age'"),
    ],
)
def test_faults_in_participants_are_refused(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        sample(tmp_path, PARTICIPANTS.replace(old, new), covariates=["age"])


def test_peaks_are_local_maxima_in_clusters_of_one_sign():
    t = np.array([3, 5, 4, 6, 4, 3, 4, 4.5, 3, -7, -3, 1, 9])
    grid = Grid((13, 1, 1), np.diag([3.0, 3, 3, 1]))
    peaks = find_peaks(t, np.abs(t) >= 3, np.arange(13), grid)
    assert peaks == [(1, 1, 12), (2, 2, 9), (3, 9, 3), (3, 9, 7)]
