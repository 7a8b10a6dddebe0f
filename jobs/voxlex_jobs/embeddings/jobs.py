"""The jobs that make word vectors: `swe` and `jnnse`."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import Takes
from voxlex.problems import InputError, note, some
from voxlex.results import Results
from voxlex.tasks import Tasks, progress
from voxlex_jobs.citations import RUAN
from voxlex_jobs.corpus.kind import stored_chunks
from voxlex_jobs.embeddings.brain import all_stimuli, is_empty, regions_in, subject_similarity
from voxlex_jobs.embeddings.constraints import Constraints
from voxlex_jobs.embeddings.kinds import load_inequalities, no_vectors, vectors_output
from voxlex_jobs.embeddings.settings import PAPER_BETA, Settings
from voxlex_jobs.embeddings.vectors import WordVectors
from voxlex_jobs.inputs.labels import match_labels
from voxlex_jobs.patterns.arrays import Floats, run_mean
from voxlex_jobs.rdm.options import RdmOptions
from voxlex_jobs.selection.access import PatternsInput
from voxlex_jobs.selection.rule import ALL

__all__ = ["Constraints", "Jnnse", "Swe"]

Beta = Annotated[float, Field(ge=0, le=1e6)]
Seed = Annotated[int, Field(ge=0)]
#: How many times a model reports its progress.
REPORTS = 25


def _listed(value: Any) -> list[Any]:
    return list(dict.fromkeys(value)) if isinstance(value, list) else [value]


class Swe(Job, Settings):
    """Semantic word embedding: skip-gram with a hinge penalty on the constraints that fail.

    There is one unit for each region, β and seed. β = 0 is plain skip-gram, and is trained once for
    each seed, as region `all`.
    """

    version = 1
    gives = "vectors"
    citations = (
        "Mikolov, T., Sutskever, I., Chen, K., Corrado, G. and Dean, J. (2013). Distributed "
        "representations of words and phrases and their compositionality. Advances in Neural "
        "Information Processing Systems 26.",
        RUAN,
    )

    corpus: Annotated[Results, Takes("corpus")]
    """The text."""
    constraints: Annotated[Results, Takes("constraints")] | None = None
    """Without constraints the model is plain skip-gram."""
    beta: Beta | Annotated[list[Beta], Field(min_length=1, max_length=1_000)] = PAPER_BETA
    """The penalty's weight, or a list of weights to try."""
    seed: Seed | Annotated[list[Seed], Field(min_length=1, max_length=1_000)] = 0
    """A seed, or a list of seeds. `wordsim` and `rsa` average over them."""

    def plan(self) -> Iterator[Unit]:
        betas = _listed(self.beta)
        for seed in _listed(self.seed):
            if self.constraints is None or 0 in betas:
                labels = {"region": ALL, "beta": 0.0, "seed": seed}
                # With no trace of the penalty in its key, steps that differ only in that share it.
                yield self.unit(
                    labels, constraints=None, beta=0.0, rule="occurrence", margin=0.0, seed=seed
                )
        for own in self.constraints.each() if self.constraints else []:
            for beta in filter(None, betas):
                for seed in _listed(self.seed):
                    labels = {"region": own.labels["region"], "beta": beta, "seed": seed}
                    yield self.unit(labels, constraints=own, beta=beta, seed=seed)

    def check(self, unit: Unit) -> Facts:
        if self.threads > 1:
            note(
                "not reproducible",
                f"{self.threads} threads train this model without locks, so its vectors differ "
                "from run to run. One thread is reproducible bit for bit.",
            )
        return {"dimensions": self.dimensions}

    def cost(self, unit: Unit) -> Cost:
        facts = self.corpus.one().facts
        targets = (self.negative + 1) * (self.negative > 0) + 12 * self.hierarchical
        work = facts["about_tokens"] * self.epochs * (self.window + 1) * targets * self.dimensions
        matrix = 4 * facts["about_words"] * self.dimensions
        matrices = 1 + (self.negative > 0) + self.hierarchical
        return Cost(0.5 + work * 4.5e-11, matrices * matrix, matrix, 40)

    def compute(self, unit: Unit) -> Output:
        from voxlex_jobs.embeddings.penalty import index_penalty, satisfied
        from voxlex_jobs.embeddings.training import train

        corpus = self.corpus.one()
        words, counts = corpus.read("word").tolist(), corpus.read("count")
        beta, seed = float(unit.labels["beta"]), int(unit.labels["seed"])
        rows, absent = np.empty((0, 4), np.int64), ""
        if self.constraints is not None:
            given = load_inequalities(self.constraints.one())
            if not len(given.rows):
                note("empty region", f"{unit.labels['region']} has no constraints, and no model.")
                return no_vectors(unit, self.dimensions)
            found = given.within(words)
            rows = found.rows
            if found.absent:
                absent = f"; the corpus lacks {some(found.absent, 3)}"
        penalty = index_penalty(rows, len(words), margin=self.margin)
        history: dict[str, list[float]] = {"done": [], "satisfied": []}

        def report(done: float, vectors: NDArray[np.float32]) -> None:
            step = int(done * REPORTS) / REPORTS
            if not history["done"] or step > history["done"][-1]:
                history["done"].append(step)
                history["satisfied"].append(share := satisfied(vectors, penalty))
                held = f", {share:.0%} of constraints hold" if len(rows) else ""
                progress(f"{step:.0%} trained{held}{absent}")

        progress(f"starting{absent}")
        values = train(
            lambda: stored_chunks(corpus),
            counts,
            self,
            penalty=penalty,
            beta=beta,
            seed=seed,
            progress=report,
        )
        share = {"satisfied": satisfied(np.ascontiguousarray(values), penalty)} if len(rows) else {}
        return vectors_output(
            unit,
            WordVectors(words, values, counts),
            np.diff(penalty.starts) > 0,
            metrics={"constraints": len(rows), **share, "reproducible": self.threads == 1},
            tables={"training": history} if len(rows) else {},
            methods=self._methods(),
        )

    def _methods(self) -> str:
        ways = [f"{self.negative} negative samples"] * (self.negative > 0)
        ways += ["hierarchical softmax"] * self.hierarchical
        text = (
            f"Skip-gram vectors of {self.dimensions} dimensions (Mikolov et al., 2013) were "
            f"trained for {self.epochs} epoch{'s' * (self.epochs > 1)} with {' and '.join(ways)}, "
            f"a window of {self.window}, subsampling at {self.sample:g} and an initial learning "
            f"rate of {self.learning_rate:g}."
        )
        if self.constraints is not None:
            when = "evenly to all words" if self.rule == "even" else "at each occurrence of a word"
            return (
                f"Constraints entered skip-gram training as a hinge penalty (Ruan et al., 2016) "
                f"with a margin of {self.margin:g}, applied {when}. {text}"
            )
        return text


class Jnnse(Job):
    """Joint non-negative sparse embedding: one sparse code for a word's text and brain features.

    There is one unit for each region and for each seed of `text`. Runs are averaged, and every
    word's text features and every subject's patterns are scaled to unit length.
    """

    version = 1
    gives = "vectors"
    citations = (
        "Fyshe, A., Talukdar, P. P., Murphy, B. and Mitchell, T. M. (2014). Interpretable semantic "
        "vectors from a joint model of brain- and text-based meaning. Proceedings of ACL.",
    )

    text: Annotated[Results, Takes("vectors", "features")]
    """Words' text features. Of an `swe` step with several β, those with β = 0 are used."""
    patterns: PatternsInput
    """Patterns or a selection, whose stimuli are words."""
    dimensions: int = Field(200, ge=1, le=10_000)
    """The length of each word's code."""
    sparsity: float = Field(0.05, ge=0)
    """λ, the weight of the codes' sum. Larger values leave more of them zero."""
    iterations: int = Field(50, ge=1, le=10_000)
    """The most alternations. Fitting stops once one lowers the objective by less than 0.1%."""
    seed: Seed = 0
    """For the first dictionary."""

    def plan(self) -> Iterator[Unit]:
        text = self.text.where(beta=0.0) if 0 in self.text.values("beta") else self.text
        for region in regions_in(self.patterns):
            for own in text.by("seed"):
                labels = {"region": region, "seed": own.one().labels.get("seed", self.seed)}
                yield self.unit(labels, text=own)

    def check(self, unit: Unit) -> Facts:
        return {"dimensions": self.dimensions, "measured": all_stimuli(self.patterns)}

    def cost(self, unit: Unit) -> Cost:
        words = len(self.text.one().facts.get("stimuli") or []) or 100_000
        matrix = 4 * words * self.dimensions
        return Cost(self.iterations * matrix * self.dimensions * 2e-11, 5 * matrix, matrix, 40)

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        region, stimuli = str(unit.labels["region"]), unit.facts["measured"]
        similarities = [
            tasks.add(subject_similarity, own, region, stimuli, [], RdmOptions(runs="average"))
            for own in self.patterns.by("subject")
        ]
        return tasks.add(self._fit, unit, similarities)

    def _fit(self, unit: Unit, similarities: list[Floats]) -> Output:
        from voxlex_jobs.embeddings.jnnse import jnnse, similarity_factors

        if is_empty(str(unit.labels["region"]), similarities):
            return no_vectors(unit, self.dimensions)
        words, text = self._text()
        stimuli = np.array(unit.facts["measured"], dtype=object)
        similarity = run_mean(np.stack(similarities).reshape(len(similarities), -1, 1))
        similarity = similarity.reshape(len(stimuli), -1)
        rows = match_labels(stimuli.tolist(), words)
        has = (rows >= 0) & (np.isfinite(similarity).sum(axis=1) > 1)
        if has.sum() < 2:
            raise InputError(
                f"Fewer than two stimuli ({some(stimuli)}) have both patterns and text features. "
                "Spell them as the words are spelt.",
                topic="no shared stimuli",
            )
        if not has.all():
            note("dropped stimuli", f"No text features or no pattern: {some(stimuli[~has], 60)}.")
        fit = jnnse(
            text,
            similarity_factors(np.nan_to_num(similarity[np.ix_(has, has)])),
            rows[has],
            dimensions=self.dimensions,
            sparsity=self.sparsity,
            iterations=self.iterations,
            seed=self.seed,
            progress=lambda iteration: progress(f"iteration {iteration}"),
        )
        coded = fit.codes.any(axis=1)
        if not coded.any():
            raise InputError("Every code is zero. Lower sparsity.", topic="empty codes")
        names = np.array(words, dtype=object)
        if not coded.all():
            note("empty codes", f"Left out, as their codes are all zero: {some(names[~coded])}.")
        return vectors_output(
            unit,
            WordVectors(names[coded].tolist(), fit.codes[coded]),
            np.isin(np.flatnonzero(coded), rows[has]),
            metrics={
                "objective": fit.objective[-1],
                "iterations": len(fit.objective),
                "zeros": float(np.mean(fit.codes == 0)),
            },
            tables={},
            methods=f"Non-negative sparse codes of {self.dimensions} dimensions were fitted "
            f"jointly to text features and brain patterns, with λ = {self.sparsity:g} "
            "(Fyshe et al., 2014).",
        )

    def _text(self) -> tuple[list[str], Floats]:
        """The words whose features are complete and not all zero, at unit length."""
        result = self.text.one()
        array = result.array(result.kind)
        words, values = result.read(array.dims[0]), array[:].astype(np.float32, copy=False)
        lengths = np.linalg.norm(values, axis=1)
        if not (good := lengths > 0).all():
            note("dropped words", f"Text features are missing or zero for {some(words[~good])}.")
        return words[good].tolist(), values[good] / lengths[good, None]
