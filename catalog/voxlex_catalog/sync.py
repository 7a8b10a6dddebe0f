"""Brings the index up to date from run records and manifests."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Table, bindparam, delete, exists, insert, select, update

from voxlex_catalog import schema as db
from voxlex_catalog.errors import DamagedError
from voxlex_catalog.manifest import Manifest, read_manifest
from voxlex_catalog.runs import RunLog, RunRecord, run_names
from voxlex_catalog.storage import Storage
from voxlex_catalog.summaries import keep_summaries
from voxlex_catalog.views import Views

_BATCH = 500


class Sync:
    """One look at what a workspace holds beyond the index. It is false if there is nothing."""

    def __init__(self, connection: Connection, storage: Storage, workspace: str) -> None:
        self.connection, self.storage, self.workspace = connection, storage, workspace
        rows = connection.execute(select(db.runs).where(db.runs.c.workspace == workspace))
        self.known = {row.run_id: row for row in rows}
        logs = RunLog.all(storage)
        self.gone = self.known.keys() - {log.id for log in logs}
        self.behind = [log for log in logs if self._is_behind(log)]
        names = run_names(storage)
        self.renamed = {
            log.id: names.get(log.id)
            for log in logs
            if names.get(log.id) != getattr(self.known.get(log.id), "name", None)
        }

    def __bool__(self) -> bool:
        return bool(self.gone or self.behind or self.renamed)

    def _is_behind(self, log: RunLog) -> bool:
        if (row := self.known.get(log.id)) is None:
            return self.storage.exists(f"{log.folder}/plan.json")
        return row.ended is None and (
            row.state != log.state() or row.event_files != log.event_files()
        )

    def apply(self) -> None:
        if self.gone:
            self.forget(self.gone)
        for log in self.behind:
            self._catch_up(log)
        for run_id, name in self.renamed.items():
            self._update_run(run_id, name=name)

    def forget(self, run_ids: Collection[str]) -> None:
        """Drop runs, and the units that only they had."""
        run, theirs = self.connection.execute, db.run_units.alias()
        keys = select(theirs.c.key).where(theirs.c.run_id.in_(run_ids))
        for table in db.OF_A_UNIT:
            others = db.run_units.c.run_id.not_in(run_ids)
            used = exists().where(db.run_units.c.key == table.c.key, others)
            run(delete(table).where(table.c.key.in_(keys), ~used))
        for table in db.OF_A_RUN:
            run(delete(table).where(table.c.run_id.in_(run_ids)))

    def rebuild(self, stored: Collection[str]) -> None:
        """Index the workspace anew, with those of the `stored` keys that no run names."""
        self.forget(list(self.known))
        if not self.workspace:
            for table in db.OF_A_UNIT:
                self.connection.execute(delete(table))
        Sync(self.connection, self.storage, self.workspace).apply()
        self.add_units(sorted(set(stored) - set(self.connection.scalars(select(db.units.c.key)))))

    def _update_run(self, run_id: str, **values: Any) -> None:
        self.connection.execute(update(db.runs).where(db.runs.c.run_id == run_id).values(values))

    def _catch_up(self, log: RunLog) -> None:
        # Events are listed last, so that none written before the ending can be missed.
        state, ending, event_files = log.state(), log.ending(), log.event_files()
        plan = None
        if row := self.known.get(log.id):
            unread = sorted(set(event_files) - set(row.event_files))
        elif plan := log.plan():
            self._add_plan(log.id, plan)
            unread = event_files
        else:
            return
        mine = db.run_units.c.run_id == log.id
        events = [
            {"unit": event["key"], "state": event["state"], "error": event.get("error")}
            for file in unread
            for event in log.events(file)
        ]
        if events:
            which = mine & (db.run_units.c.key == bindparam("unit"))
            self.connection.execute(update(db.run_units).where(which), events)
        stored = db.run_units.c.state.in_(["computed", "reused"])
        new = ~exists().where(db.units.c.key == db.run_units.c.key)
        keys = select(db.run_units.c.key).where(mine, stored, new).distinct()
        self.add_units(list(self.connection.scalars(keys)))
        if plan:
            self._add_places(log.id, plan)
        if ending:
            keep_summaries(self.connection, log.id)
        progress = _pick(ending, "state ended") if ending else {"state": state}
        self._update_run(log.id, event_files=event_files, **progress)

    def _add_plan(self, run_id: str, plan: RunRecord) -> None:
        # In a shared catalog, the same run may be there under the workspace's former address.
        if self.connection.scalar(select(db.runs.c.run_id).where(db.runs.c.run_id == run_id)):
            self.forget([run_id])
        self._insert(_of_a_run(plan, self.workspace), run_id=run_id)

    def _add_places(self, run_id: str, plan: RunRecord) -> None:
        """A manifest knows only where a file first lay, and this run may have found it moved."""
        units = (unit for step in plan["steps"] for unit in step["units"])
        reused = {u["key"]: u["paths"] for u in units if u["paths"] and u["state"] == "reused"}
        if reused:
            keys = select(db.run_units.c.key).where(db.run_units.c.run_id == run_id)
            rows = self.connection.execute(select(db.files).where(db.files.c.key.in_(keys)))
            known = {tuple(row) for row in rows}
            found = {
                (key, role, db.storable(reused[key][role]), *content)
                for key, role, _, *content in known
                if key in reused
            }
            names = db.files.c.keys()
            self._insert((db.files, dict(zip(names, row, strict=True))) for row in found - known)

    def add_units(self, keys: list[str]) -> None:
        """Index manifests. One that cannot be read is left for `verify` to report."""
        views = Views(self.connection)
        for start in range(0, len(keys), _BATCH):
            rows: list[tuple[Table, dict[str, Any]]] = []
            for key in keys[start : start + _BATCH]:
                with suppress(DamagedError):
                    manifest = read_manifest(self.storage, key)
                    rows += [(table, {"key": key, **row}) for table, row in _of_a_unit(manifest)]
                    rows += [(db.table_rows, row) for row in views.rows(manifest)]
            self._insert(rows)
        views.save()

    def _insert(self, rows: Iterable[tuple[Table, dict[str, Any]]], **shared: str) -> None:
        by_table: dict[Table, list[dict[str, Any]]] = {}
        for table, row in rows:
            by_table.setdefault(table, []).append(row | shared)
        for table, batch in by_table.items():
            self.connection.execute(insert(table), batch)


def _pick(record: Mapping[str, Any], names: str) -> dict[str, Any]:
    return {name: record.get(name) for name in names.split()}


def _of_a_run(plan: RunRecord, workspace: str) -> Iterator[tuple[Table, dict[str, Any]]]:
    start = {"workspace": workspace, "state": "running", "event_files": []}
    yield db.runs, _pick(plan, "study file started") | start
    for number, step in enumerate(plan["steps"]):
        name = {"step": step["name"]}
        yield db.steps, name | _pick(step, "job kind parameters warnings") | {"position": number}
        for subject, reason in step["excluded"].items():
            yield db.exclusions, name | {"subject": subject, "reason": reason}
        for position, unit in enumerate(step["units"]):
            place = {"position": position, "subject": unit["labels"].get("subject")}
            yield db.run_units, name | place | _pick(unit, "key labels sweep state error")


def _of_a_unit(manifest: Manifest) -> Iterator[tuple[Table, dict[str, Any]]]:
    row = _pick(manifest, "job version kind labels created seconds memory bytes")
    count = len(manifest["checksums"]) + 1
    yield db.units, row | {"subject": manifest["labels"].get("subject"), "files": count}
    for role, keys in manifest["inputs"].items():
        for key in keys:
            yield db.inputs, {"role": role, "input": key}
    for role, source in manifest["files"].items():
        yield db.files, {"role": role, **source}
    for name, value in manifest["parameters"].items():
        yield db.parameters, _named_value(name, value)
    for name, value in manifest["metrics"].items():
        yield db.metrics, _named_value(name, value)
    for topic, message in manifest["warnings"]:
        yield db.warnings, {"topic": topic, "message": message}


def _named_value(name: str, value: Any) -> dict[str, Any]:
    text = value if value is None or isinstance(value, str) else json.dumps(value)
    number = float(value) if isinstance(value, int | float) else None
    return {"name": name, "text": text, "number": number}
