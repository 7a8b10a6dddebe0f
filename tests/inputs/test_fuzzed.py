"""Whatever a file holds, a reader gives a result or an InputError, and never a traceback."""

from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from voxlex.problems import InputError, collect_notes
from voxlex_jobs.features.tables import read_feature_table
from voxlex_jobs.features.vectors import open_vectors, stream_vectors
from voxlex_jobs.patterns.read_betas import read_beta_table
from voxlex_jobs.patterns.read_tables import read_pattern_table
from voxlex_jobs.ratings.read import read_ratings
from voxlex_jobs.rdm.read import read_rdm
from voxlex_jobs.regions.atlas import read_label_names

CELLS = ["a", "b", "stimulus", "rater", "0", "1", "2.5", "1,234", "n/a", "1e999", "", '"', "#", "²"]
ROWS = st.lists(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4), max_size=4)


def read_vocabulary(path):
    if file := open_vectors(path):
        list(stream_vectors(file, rows=2))


READERS = [
    *(read_feature_table, read_vocabulary, read_beta_table, read_pattern_table),
    *(read_ratings, read_rdm, read_label_names),
]


@pytest.mark.filterwarnings("error")
@settings(max_examples=150)
@given(ROWS, st.sampled_from("\t,; "))
@example([["#"]], ",")
@example([["stimulus", "stimulus"], ["b", "a"]], ",")
def test_no_reader_crashes(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "fuzzed.txt"
    path.write_text("\n".join(map(delimiter.join, rows)), encoding="utf-8")
    for read in READERS:
        with suppress(InputError), collect_notes():
            read(path)
