"""A step's typed parameters, with pydantic's complaints put in a study's terms."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from voxlex.job import Job
from voxlex.parameters import Scope
from voxlex.problems import suggest
from voxlex.study import study_error


def build_job(job: type[Job], parameters: Mapping[str, Any], scope: Scope) -> Job:
    """Raises a group of `InputError`, one for each parameter that is wrong."""
    try:
        return _without_stray_flags(job.model_validate(parameters, context=scope), parameters)
    except ValidationError as error:
        # A union fails once for each of its members. Our own words say most, so they win.
        details = sorted(error.errors(), key=lambda detail: detail["type"] == "value_error")
    if spelt_out := _spelt_out(parameters, details):
        return build_job(job, {**parameters, **spelt_out}, scope)
    messages = {detail["loc"][:1]: _message(job, detail) for detail in details}
    # A misspelt parameter is also a missing one, and once is enough.
    for name in job.model_fields.keys() - parameters.keys():
        if any(text.endswith(f"Did you mean {name!r}?") for text in messages.values()):
            messages.pop((name,), None)
    raise ExceptionGroup("parameters", [study_error(text) for text in messages.values()])


def _without_stray_flags(job: Job, parameters: Mapping[str, Any]) -> Job:
    """pydantic would take `true` for the number 1."""
    for name, value in parameters.items():
        if isinstance(value, bool) and type(getattr(job, name)) in (int, float):
            raise study_error(f"`{name}` should be a number, but is {str(value).lower()}.")
    return job


def _spelt_out(parameters: Mapping[str, Any], details: list[ErrorDetails]) -> dict[str, Any]:
    """One value stands for a list of one, and steps for a table of them under their own names."""
    found: dict[str, Any] = {}
    for name, value in parameters.items():
        kinds = {detail["type"] for detail in details if detail["loc"] == (name,)}
        values = value if isinstance(value, list) else [value]
        if kinds == {"list_type"} and isinstance(value, str | int | float):
            found[name] = values
        elif kinds == {"dict_type"} and all(str(step).startswith("@") for step in values):
            found[name] = {str(step)[1:]: step for step in values}
    return found


def _message(job: type[Job], detail: ErrorDetails) -> str:
    name, value = str(detail["loc"][0]) if detail["loc"] else "", detail["input"]
    match detail["type"]:
        case "extra_forbidden" if len(detail["loc"]) == 1:
            return f"There is no parameter {name!r}. {suggest(name, job.model_fields)}"
        case "missing":
            return f"The parameter {name!r} is missing. {job.model_fields[name].description or ''}"
        case "literal_error":
            choices = re.findall(r"'([^']*)'", detail["ctx"]["expected"])
            return f"`{name}` cannot be {value!r}. {suggest(str(value), choices)}"
        case "dict_type":
            return f"`{name}` should be a table such as {{ NAME = VALUE }}, but is {value!r}."
        case "value_error":
            text = str(detail["ctx"]["error"])
            return f"{f'`{name}`: ' if name else ''}{text}{'' if text[-1] in '.?' else '.'}"
        case _:
            return f"`{name}` {detail['msg'].removeprefix('Input ')}, but is {value!r}."
