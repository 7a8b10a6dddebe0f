import numpy as np
import pytest

from bids_data import EVENTS, refusal
from voxlex.problems import InputError
from voxlex_jobs.bids.events import read_events


def read(dataset, rows, **options):
    return read_events(dataset.events("sub-01", rows), **{"volumes": 60, "tr": 2} | options)


@pytest.mark.filterwarnings("ignore:.*not modelled")
def test_a_row_that_is_not_modelled_needs_no_times(dataset):
    events = read(dataset, [(np.nan, -1, np.nan), (-3, 0, "a"), (5, np.nan, "press")])
    onsets, durations, conditions, _ = events.modelled(ignore={"press"})
    assert (onsets.tolist(), durations.tolist(), conditions) == ([-3], [0], ["a"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(1, 1, "a"), (np.nan, 1, "b")], "line 3, column 'onset'.*ignore_conditions"),
        ([(1, np.nan, "a")], "line 2, column 'duration'"),
        ([(1, -2, "a")], "line 2.*negative"),
        ([(1000 * onset, 1000 * d, name) for onset, d, name in EVENTS], "like milliseconds"),
        ([(0, 1, "a"), (30_000, 1, "b")], "like milliseconds"),
        ([(onset, 500, name) for onset, _, name in EVENTS], "durations look like milliseconds"),
        ([(1.7e9 + onset, d, name) for onset, d, name in EVENTS], "from the run's first volume"),
        ([("soon", 1, "a")], "'soon' is not a number"),
    ],
)
def test_bad_times_are_refused(dataset, rows, message):
    with pytest.raises(InputError, match=message):
        read(dataset, rows).modelled()


@pytest.mark.parametrize(("height", "message"), [(np.nan, "no modulation"), ("AM", "not a number")])
def test_a_modelled_event_needs_its_modulation(dataset, height, message):
    columns = ("onset", "duration", "trial_type", "Modulation")
    path = dataset.events("sub-01", [(1, 1, "a", 2), (9, 1, "b", height)], columns)
    with pytest.raises(InputError, match=f"line 3, column 'Modulation'.*{message}"):
        read_events(path).modelled()


def test_no_other_column_gives_heights_and_nor_does_that_of_the_conditions(dataset):
    columns = ("onset", "duration", "modulation", "amplitude", "weight")
    path = dataset.events("sub-01", [(1, 1, 40, 2, 3), (9, 1, 80, 4, 5)], columns)
    assert read_events(path, condition_column="modulation").modelled().heights.tolist() == [1, 1]


def test_a_run_that_was_cut_short_is_not_taken_for_milliseconds(dataset):
    assert len(read(dataset, [(10 * n, 1, "a") for n in range(60)]).modelled().onsets) == 60


def test_too_many_long_events_are_refused(dataset):
    with pytest.raises(InputError, match="the limit is"):
        read(dataset, [(n / 2, 90, "a") for n in range(2000)], volumes=20_000, tr=0.02)


def test_without_trial_type_the_columns_that_could_serve_are_listed(dataset, run):
    dataset.events(dataset.run(), [(*e, 4) for e in EVENTS], ("onset", "duration", "kind", "code"))
    assert "`condition_column` to one of these: kind, code" in refusal(run, dataset.read())
    betas = run(dataset.fit({"condition_column": "kind"})).open("betas")
    assert betas.stimulus.values.tolist() == ["cat", "face", "house"]


@pytest.mark.filterwarnings("ignore:.*as a title")
def test_a_spreadsheets_file_reads_like_the_clean_one(dataset):
    path = dataset.path("sub-01_events.tsv")
    path.write_bytes(
        "\ufeffRun 1\r\n\r\nOnset;Duration;Trial_Type\r\n1,5; 2 ;01\r\n3;0,25;NA".encode()
    )
    onsets, durations, conditions, _ = read_events(path, volumes=60, tr=2).modelled()
    assert (onsets.tolist(), durations.tolist(), conditions) == ([1.5, 3], [2, 0.25], ["01", "NA"])


@pytest.mark.filterwarnings("ignore:.*not modelled")
def test_real_events(shared):
    samples = shared / "data/bids_samples"
    balloons = read_events(next(samples.glob("ds001/*/func/*01_events.tsv")), volumes=300, tr=2)
    assert "pumps_demean" in balloons.modelled().conditions
    faces = next(samples.glob("ds000117/*/*/func/*run-01_events.tsv"))
    with pytest.raises(InputError, match="one of these: stim_type, stim_file"):
        read_events(faces, volumes=208, tr=2)
    events = read_events(faces, volumes=208, tr=2, condition_column="stim_type").modelled()
    assert set(events.conditions) == {"FAMOUS", "UNFAMILIAR", "SCRAMBLED"}
