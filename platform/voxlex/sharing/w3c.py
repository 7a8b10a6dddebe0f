"""A lineage as W3C PROV: files and results are entities, and computing a unit is an activity."""

import json
from typing import Any

from prov.model import PROV, ProvDocument

from voxlex_catalog.index import Row


def document(units: list[Row]) -> ProvDocument:
    doc = ProvDocument()
    doc.add_namespace("voxlex", "urn:voxlex:")
    doc.add_namespace("sha256", "urn:hash:sha256:")
    results = {
        unit["key"]: doc.entity(
            f"voxlex:result-{unit['key']}",
            {"prov:type": unit["kind"], "prov:label": unit["step"], **_fields(unit, "labels")},
        )
        for unit in units
    }
    files = {file["sha256"]: file["path"] for unit in units for file in unit["files"].values()}
    for digest, path in files.items():
        doc.entity(f"sha256:{digest}", {"prov:location": path})
    agents = {unit["job"]: unit["version"] for unit in units}
    for job, version in agents.items():
        doc.agent(
            f"voxlex:job-{job}", {"prov:type": PROV["SoftwareAgent"], "voxlex:version": version}
        )
    for unit in units:
        facts = _fields(unit, "parameters", "details", "packages", "warnings")
        activity = doc.activity(f"voxlex:computing-{unit['key']}", None, unit["created"], facts)
        doc.wasGeneratedBy(results[unit["key"]], activity)
        doc.wasAssociatedWith(activity, f"voxlex:job-{unit['job']}")
        used: list[tuple[str, Any]] = [
            (r, f"sha256:{f['sha256']}") for r, f in unit["files"].items()
        ]
        used += [(role, results[key]) for role, keys in unit["inputs"].items() for key in keys]
        for role, source in used:
            doc.used(activity, source, other_attributes={"prov:role": role})
            doc.wasDerivedFrom(results[unit["key"]], source)
    return doc


def _fields(unit: Row, *names: str) -> dict[str, str]:
    return {f"voxlex:{name}": json.dumps(unit[name]) for name in names if unit[name]}
