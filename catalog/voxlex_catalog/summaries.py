"""What a step's units recorded, in a few rows. The index keeps it for a step of many units."""

from typing import Any

from sqlalchemy import Connection, case, func, select, update

from voxlex_catalog import schema as db

#: Below this many units, a summary takes under 50 ms, and is made when it is asked for.
LARGE = 5000


def summarise(connection: Connection, run_id: str, step: str) -> dict[str, list[dict[str, Any]]]:
    """The range of each of the `metrics`, and `warnings` by topic with one example of each."""
    unit, metric, warning = db.run_units.c, db.metrics.c, db.warnings.c
    keys = select(unit.key).where(unit.run_id == run_id, unit.step == step)
    metrics = select(
        metric.name.label("metric"),
        func.min(metric.number).label("min"),
        func.avg(metric.number).label("mean"),
        func.max(metric.number).label("max"),
        case((func.count(metric.number) == 0, func.max(metric.text))).label("text"),
    ).where(metric.key.in_(keys))
    warnings = select(
        warning.topic.label("warning"),
        func.count().label("count"),
        func.min(warning.message).label("example"),
    ).where(warning.key.in_(keys))
    queries = {
        "metrics": metrics.group_by(metric.name).order_by(metric.name),
        "warnings": warnings.group_by(warning.topic).order_by(warning.topic),
    }
    return {name: [*map(dict, connection.execute(q).mappings())] for name, q in queries.items()}


def keep_summaries(connection: Connection, run_id: str) -> None:
    """For a run that has ended."""
    unit = db.run_units.c
    steps = select(unit.step).where(unit.run_id == run_id).group_by(unit.step)
    for step in connection.scalars(steps.having(func.count() >= LARGE)).all():
        its = update(db.steps).where(db.steps.c.run_id == run_id, db.steps.c.step == step)
        connection.execute(its.values(summary=summarise(connection, run_id, step)))
