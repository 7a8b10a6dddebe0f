"""read.features"""

from contextlib import closing

from pydantic import Field

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import File
from voxlex.problems import InputError
from voxlex.tasks import progress
from voxlex_jobs.features import vectors
from voxlex_jobs.features.kind import feature_facts, features_output
from voxlex_jobs.features.load import SEARCH_BYTES
from voxlex_jobs.features.tables import Features, read_feature_table
from voxlex_jobs.inputs.labels import STIMULUS_COLUMNS, match_labels, natural_sorted
from voxlex_jobs.inputs.stimuli import stimulus_column
from voxlex_jobs.inputs.tables import read_table

# A vocabulary in a larger file is not held in memory, and `check` only searches it.
_SMALL_BYTES = 2**22


class ReadFeatures(Job):
    """Features of stimuli, from a table or from word2vec, GloVe or fastText vectors.

    A table has one row per stimulus. A large vocabulary streams into the workspace once, and
    later steps read only the words that they need.
    """

    version = 2
    gives = "features"

    file: File
    """A table, or word vectors: word2vec text or binary, GloVe or fastText `.vec`, or a gzip."""
    columns: list[str] | None = Field(None, min_length=1)
    """A table's columns to use, by name or glob; by default all but row numbers and remarks. Text
    becomes 0/1 indicators."""
    categorical: list[str] = Field(default_factory=list)
    """Columns whose numbers are codes for categories, and so become indicators too."""
    stimuli: list[str] | File | None = None
    """Keep only these: a list, or a table of them. This saves copying a whole vocabulary."""

    def check(self, unit: Unit) -> Facts:
        file = self._vector_file()
        if file is None:
            features = self._table()
            facts = feature_facts(stimuli=features.stimuli, features=len(features.names))
            return facts | {"distinct": len({row.tobytes() for row in features.values + 0.0})}
        words = self._wanted()
        if self._is_large():
            with closing(vectors.stream_vectors(file, rows=100)) as blocks:
                next(blocks, None)
            if words and (near := vectors.search(file, words, most_bytes=SEARCH_BYTES)) is not None:
                words = self._among(words, near)[0]
        else:
            known = [w for block in vectors.stream_vectors(file, rows=4096) for w in block.stimuli]
            words = known if words is None else self._among(words, known)[0]
        return feature_facts(stimuli=words, features=file.dimensions)

    def cost(self, unit: Unit) -> Cost:
        size = self.file.stat().st_size
        if unit.facts["stimuli"] is None:
            return Cost(size / 1e8, 2e8 + size / 15, size / 2, 10 + size // 8_000_000)
        return Cost(0.02 + size / 5e8)

    def compute(self, unit: Unit) -> Output:
        file = self._vector_file()
        if file is None:
            features = self._table()
        elif self.stimuli is None and self._is_large():
            return _store_vocabulary(unit, file)
        else:
            features = vectors.read_vectors(file, self._wanted())
        return features_output(features.values, stimuli=features.stimuli, names=features.names)

    def _is_large(self) -> bool:
        return self.file.stat().st_size > _SMALL_BYTES

    def _vector_file(self) -> vectors.VectorFile | None:
        file = vectors.open_vectors(self.file)
        if file and (self.columns or self.categorical):
            raise InputError(
                f"{self.file} holds word vectors, which have no named columns. "
                "Remove `columns` and `categorical`; to choose words, use `stimuli`."
            )
        return file

    def _table(self) -> Features:
        whole = read_feature_table(self.file, columns=self.columns, categorical=self.categorical)
        if (wanted := self._wanted()) is None:
            return whole
        stimuli, rows = self._among(wanted, whole.stimuli)
        return Features(stimuli, whole.names, whole.values[rows])

    def _wanted(self) -> list[str] | None:
        if self.stimuli is None or isinstance(self.stimuli, list):
            return None if self.stimuli is None else natural_sorted(set(self.stimuli))
        table = read_table(self.stimuli, optional_header=True, expect=STIMULUS_COLUMNS[:6])
        return natural_sorted(set(table.labels(stimulus_column(table)))) if len(table) else []

    def _among(self, wanted: list[str], known: list[str]) -> tuple[list[str], list[int]]:
        found = match_labels(wanted, known)
        stimuli = [label for label, row in zip(wanted, found, strict=True) if row >= 0]
        vectors.note_absent(self.file, wanted, stimuli)
        return stimuli, found[found >= 0].tolist()


def _store_vocabulary(unit: Unit, file: vectors.VectorFile) -> Output:
    rows = max(1, 2**20 // file.dimensions)
    shape, chunks = (vectors.MAX_WORDS + rows, file.dimensions), (rows, file.dimensions)
    array = unit.array("features", ("stimulus", "feature"), shape, "float32", chunks=chunks)
    words: list[str] = []
    for block in vectors.stream_vectors(file, rows=rows):
        start = len(words)
        words += block.stimuli
        array.cut(len(words))[start:] = block.values
        progress(f"{len(words):,} words")
    return features_output(array.cut(len(words)), stimuli=words, names=file.names)
