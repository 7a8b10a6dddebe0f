from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxlex.problems import collect_notes
from voxlex_jobs.inputs.entities import entities, labelled_files, run_label
from voxlex_jobs.inputs.labels import common_spelling, match_labels, natural_sorted


def test_case_and_unicode_form_are_matched_and_nothing_else():
    wanted = ["BEAR", "caf\u00e9", "01", "NA", "BEAR", "STRASSE", "a b"]
    available = ["1", "cafe\u0301", "bear", "nan", "Straße", "a\xa0b"]
    assert match_labels(wanted, available).tolist() == [2, 1, -1, -1, 2, 4, 5]


@pytest.mark.parametrize(
    ("wanted", "available", "found"),
    [(["APPLE"], ["apple", "Apple"], [-1]), (["Apple", "apple"], ["apple"], [-1, 0])],
)
def test_an_ambiguous_label_is_reported_and_not_matched(wanted, available, found):
    with collect_notes() as notes:
        assert match_labels(wanted, available).tolist() == found
    assert repr(wanted[0]) in notes[0][1]


@given(st.permutations(["01", "1", "2", "10", "9" * 5000, "a2", "a10", "B", "b"]))
def test_natural_order_does_not_depend_on_the_given_one(labels):
    assert natural_sorted(labels) == ["01", "1", "2", "10", "9" * 5000, "a2", "a10", "B", "b"]


def test_common_spelling_leaves_alone_what_one_list_tells_apart():
    lists = [["Bear", "us"], ["bear", "US", "us"], ["bear", "Us"]]
    assert common_spelling(lists) == {"Bear": "bear"}


def test_entities():
    assert entities("sub-007_run-02_patterns.tsv.gz") == {"sub": "007", "run": "2"}
    assert entities("sub-1_region-Frontal_Sup_L_rdm.csv")["region"] == "Frontal_Sup_L"
    assert entities("sub-1_region-V1.5.tsv")["region"] == "V1.5"
    assert run_label(entities("sub-1_ses-a_dir-AP_run-01_echo-2_x.tsv")) == "ses-a_dir-AP_run-1"


def test_files_are_labelled_by_name_or_folder_and_clashes_are_refused():
    names = ["sub-10/run-1.tsv", "sub-2_run-1.tsv", "sub-3_run-1.tsv", "sub-3_run-01.tsv", "x.tsv"]
    stray, second, clash, tenth = labelled_files([Path(name) for name in names], "run")
    assert [second[0], tenth[0]] == [{"subject": "2", "run": "1"}, {"subject": "10", "run": "1"}]
    assert "x.tsv has no sub-" in str(stray)
    assert clash.labels == {"subject": "3", "run": "1"}
