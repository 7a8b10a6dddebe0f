"""One run as a single HTML file that opens offline."""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from voxlex import wording
from voxlex.kind import HEADLINE
from voxlex.questions.overview import step_overview, stored_results
from voxlex.registry import find_kind
from voxlex.results import Results, describe
from voxlex.sharing import flowchart, quality
from voxlex.sharing.files import write_safely
from voxlex.sharing.studio import Drawing, Studio, studio
from voxlex.study import references
from voxlex.sweeps import all_tables
from voxlex_catalog import lookup
from voxlex_catalog.index import Index, Row
from voxlex_catalog.lineage import packages, placements
from voxlex_catalog.lookup import StepRef

# These keep the file small and readable however large the study is. The page says what it cut.
ROWS, COLUMNS, FILES, SUBJECT_FIGURES, SETTINGS, SENTENCES = 60, 24, 2000, 30, 4, 16

SIGNATURE = '<!doctype html>\n<meta name="generator" content="voxlex">'


@dataclass
class Section:
    """One step."""

    about: Row
    results: Results
    headline: bool
    tables: list[Row] = field(default_factory=list)
    #: For each of the first few settings of a sweep.
    drawings: list[tuple[str, Future[Drawing]]] = field(default_factory=list)


def write_report(
    index: Index, run: str, file: Path, *, subjects: Sequence[str], force: bool
) -> Path:
    force = force or _is_report(file.expanduser())
    record = lookup.find_run(index, run)

    def write(path: Path) -> None:
        path.write_text(_page(index, record, subjects), encoding="utf-8")

    return write_safely(file, write, force=force)[0]


def _is_report(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(len(SIGNATURE)) == SIGNATURE.encode()


def _page(index: Index, run: Row, first_subjects: Sequence[str]) -> str:
    steps = lookup.list_steps(index, run["run_id"])
    with studio(len(steps)) as drawer:
        sections = [_section(index, StepRef(run["run_id"], step["step"]), drawer) for step in steps]
        stored = [section.results for section in sections if section.results]
        subjects = _subjects(stored, first_subjects, drawer)
        wait(drawing for section in sections for _, drawing in section.drawings)
    names = [step["step"] for step in steps]
    needs = {
        s["step"]: [n for n in names if n in references(s["parameters"]).values()] for s in steps
    }
    templates = Environment(
        loader=PackageLoader("voxlex.sharing", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {n: getattr(wording, n) for n in ("cell", "size", "duration", "counted")}
    templates.filters["describe"] = describe
    return SIGNATURE + templates.get_template("report.html").render(
        run=run,
        sections=sections,
        methods=_methods(stored),
        citations=sorted(
            {c for results in stored for r in results for c in r.manifest["citations"]}
        ),
        subjects=subjects,
        quality_columns=list(dict.fromkeys(c for subject in subjects for c in subject.values)),
        chart=flowchart.lay_out(needs),
        box=(flowchart.WIDTH, flowchart.HEIGHT),
        usage=lookup.usage(index, run["run_id"], "step"),
        files=_files(index, run["run_id"], stored),
        most_files=FILES,
        most_columns=COLUMNS,
        packages=packages(result.manifest for results in stored for result in results),
    )


def _section(index: Index, ref: StepRef, drawer: Studio) -> Section:
    about = step_overview(index, str(ref))
    results, _ = stored_results(index, ref, {})
    kind = find_kind(about["kind"])
    section = Section(about, results, kind.headline)
    if not results:
        return section
    for variant in results.variants()[:SETTINGS]:
        section.drawings.append((describe(variant[0].sweep), drawer.step(variant)))
    for name, table in all_tables(results, rows=ROWS).items():
        part = table.iloc[:ROWS, :COLUMNS]
        # A column that says nothing is left out, but a table of nothing keeps its headings.
        part = part.dropna(axis=1, how="all") if len(part) else part
        columns = [(title, column.tolist()) for title, column in part.items()]
        section.tables.append(
            {
                "name": name,
                "finding": kind.headline and (name == HEADLINE or not section.tables),
                "longer": len(table) > ROWS,
                "width": table.shape[1],
                "columns": [title for title, _ in columns],
                "numeric": [dtype.kind in "iuf" for dtype in part.dtypes],
                "rows": list(zip(*(wording.cells(values) for _, values in columns), strict=True)),
            }
        )
    return section


def _subjects(stored: list[Results], first: Sequence[str], drawer: Studio) -> list[quality.Subject]:
    subjects = sorted(quality.assess(stored), key=lambda subject: subject.label not in first)
    steps = [{p.labels.get("subject"): p for p in results.by("subject")} for results in stored]
    pictured = subjects[: max(SUBJECT_FIGURES, len(first))]
    drawings = [
        drawer.subject([step[one.label].variants()[0] for step in steps if one.label in step])
        for one in pictured
    ]
    for subject, drawing in zip(pictured, drawings, strict=True):
        subject.figures = drawing.result().pictures
    return subjects


def _methods(stored: list[Results]) -> dict[str, str]:
    """Each step's own words. Where units were treated differently, the counts say so."""
    paragraphs = {}
    for results in stored:
        texts = (result.manifest["methods"] for result in results if result.manifest["methods"])
        counts = Counter(s for text in texts for s in re.split(r"(?<=\.) (?=[A-Z])", text))
        common = dict(counts.most_common(SENTENCES))
        paragraphs[results.step] = " ".join(
            sentence + f" [{count} of {len(results)} units]" * (count < len(results))
            for sentence, count in counts.items()
            if sentence in common
        )
    return {step: text for step, text in paragraphs.items() if text}


def _files(index: Index, run_id: str, stored: list[Results]) -> list[dict[str, Any]]:
    placed = placements(index.storage, run_id)
    files = {
        placed[result.key][1]["paths"][role]: source
        for results in stored
        for result in results
        for role, source in result.manifest["files"].items()
    }
    # Folders stay out of a file that is meant to be sent to others.
    return [source | {"name": PurePath(path).name} for path, source in files.items()]
