"""The job reference and the study file's JSON Schema, both made from the parameter types."""

import inspect
import json
from typing import Any

from voxlex.problems import InputError
from voxlex.registry import find_job, installed

_COMMON = {
    "exclude": {
        "description": "Subjects to leave out, each with the reason.",
        "type": ["object", "array"],
        "additionalProperties": {"type": "string"},
        "items": {"type": "string"},
    },
    "sweep": {
        "description": "Parameters to try at several values.",
        "type": "object",
        "additionalProperties": {"type": "array"},
    },
}


def describe_job(name: str) -> dict[str, Any]:
    job = find_job(name)
    schema = job.model_json_schema()
    parameters = [
        {
            "name": field,
            "type": _type_name(spec, schema),
            "required": field in schema.get("required", ()),
            "default": job.model_fields[field].get_default(call_default_factory=True)
            if field not in schema.get("required", ())
            else None,
            "description": " ".join(spec.get("description", "").split()),
        }
        for field, spec in schema.get("properties", {}).items()
    ]
    text = inspect.cleandoc(job.__doc__ or "")
    return {
        "job": name,
        "version": job.version,
        "gives": job.gives,
        "summary": " ".join(text.split("\n\n")[0].split()),
        "description": text,
        "parameters": parameters,
    }


def describe_jobs() -> list[dict[str, Any]]:
    """One plugin that cannot be loaded does not hide the others."""
    described = []
    for name in installed("jobs"):
        try:
            described.append(describe_job(name))
        except InputError as error:
            described.append({"job": name, "gives": None, "summary": str(error)})
    return sorted(described, key=lambda job: (not job["job"].startswith("read."), job["job"]))


def _type_name(spec: dict[str, Any], root: dict[str, Any]) -> str:
    if "$ref" in spec:
        return _type_name(root["$defs"][spec["$ref"].rpartition("/")[2]], root)
    if "anyOf" in spec:
        names = (_type_name(one, root) for one in spec["anyOf"] if one.get("type") != "null")
        return " or ".join(dict.fromkeys(names))
    if choices := spec.get("enum") or ([spec["const"]] if "const" in spec else None):
        return ", ".join(map(json.dumps, choices))
    if "format" in spec:
        return str(spec["format"])
    if spec.get("type") == "array":
        return f"list of {_type_name(spec['items'], root)}" if spec.get("items") else "list"
    if isinstance(values := spec.get("additionalProperties"), dict):
        return f"table of {_type_name(values, root)}"
    words = {"string": "text", "object": "table", "array": "list"}
    types = spec.get("type", "any")
    return " or ".join(
        words.get(t, str(t)) for t in (types if isinstance(types, list) else [types])
    )


def shown_default(parameter: dict[str, Any]) -> str:
    if parameter["required"]:
        return "required"
    return "" if parameter["default"] is None else json.dumps(parameter["default"])


def markdown(jobs: list[dict[str, Any]]) -> str:
    lines = [
        "# Job reference",
        "",
        "`voxlex jobs --markdown` writes this page from the jobs' parameter types. Every step also",
        "takes `exclude` and `sweep`: see [Study files](studies.md).",
    ]
    for job in jobs:
        lines += ["", f"## `{job['job']}`", "", job["description"], ""]
        lines += [f"Gives {job['gives']}. Version {job['version']}.", ""]
        lines += ["| Parameter | Type | Default | Meaning |", "| --- | --- | --- | --- |"]
        for p in job["parameters"]:
            cells = [f"`{p['name']}`", p["type"], shown_default(p), p["description"]]
            lines.append("| " + " | ".join(text.replace("|", r"\|") for text in cells) + " |")
    return "\n".join(lines)


def study_schema() -> dict[str, Any]:
    names = [job["job"] for job in describe_jobs() if job["gives"]]
    definitions: dict[str, Any] = {}
    cases = []
    for name in names:
        schema = find_job(name).model_json_schema()
        definitions |= schema.pop("$defs", {})
        schema["properties"] = {"job": {"const": name}, **schema.get("properties", {}), **_COMMON}
        # A required parameter may be given in the sweep instead.
        schema["anyOf"] = [{"required": schema.pop("required", [])}, {"required": ["sweep"]}]
        cases.append({"if": {"properties": {"job": {"const": name}}}, "then": schema})
    step = {"type": "object", "required": ["job"], "properties": {"job": {"enum": names}}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "voxlex study",
        "type": "object",
        "required": ["steps"],
        "additionalProperties": False,
        "properties": {
            "name": {"type": "string", "description": "The study's name in the catalog."},
            "steps": {"type": "object", "additionalProperties": step | {"allOf": cases}},
        },
        "$defs": definitions,
    }
