"""Cluster files. docs/clusters.md has an example of each kind."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from dask.utils import parse_bytes
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    ValidationInfo,
)

from voxlex.problems import InputError, suggest
from voxlex.study import read_toml


def _beside(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or ".", path.expanduser()).absolute()


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _memory(text: str) -> str:
    if not re.fullmatch(r"[\d.]+ ?[MGT]i?B?", text, re.IGNORECASE) or parse_bytes(text) < 1e8:
        raise ValueError('write an amount of 100 MB or more, such as "16GB"')
    return text


def _walltime(text: str) -> str:
    # Queues disagree on whether "10:00" is ten hours or ten minutes.
    if not re.fullmatch(r"(\d+-)?\d+:[0-5]\d:[0-5]\d", text) or seconds(text) < 60:
        raise ValueError('write a minute or more as "HH:MM:SS" or "DAYS-HH:MM:SS"')
    return text


def seconds(walltime: str) -> int:
    parts = map(int, reversed(re.split("[-:]", walltime)))
    return sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


Place = Annotated[Path, AfterValidator(_beside)]
Pem = Annotated[Place, AfterValidator(_existing)]
Memory = Annotated[str, AfterValidator(_memory)]


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Running(_Settings):
    """A scheduler that is up already."""

    kind: Literal["scheduler"] = "scheduler"
    address: str
    ca: Pem | None = None
    cert: Pem | None = None
    key: Pem | None = None


class Processes(_Settings):
    """Worker processes on this machine."""

    kind: Literal["local"]
    processes: PositiveInt | None = None
    threads: PositiveInt | None = None
    #: For each process.
    memory: Memory | None = None


class Queue(_Settings):
    """Workers from a batch system, one to a job."""

    kind: Literal["slurm", "pbs", "sge", "lsf"]
    cores: PositiveInt
    memory: Memory
    walltime: Annotated[str, AfterValidator(_walltime)]
    #: The most that are queued or running at a time.
    jobs: PositiveInt = 10
    queue: str | None = None
    account: str | None = None
    directives: list[str] = Field(default_factory=list)
    prologue: list[str] = Field(default_factory=list)
    python: str | None = None
    interface: str | None = None
    host: str | None = None
    #: Where logs and keys go. Workers must see it.
    folder: Place | None = None

    @property
    def lifetime(self) -> int:
        """The seconds after which a worker hands its data over, before the queue would kill it."""
        limit = seconds(self.walltime)
        return limit - min(600, max(30, limit // 10))


ClusterSpec = Running | Processes | Queue
_KINDS: dict[str, type[ClusterSpec]] = {
    "scheduler": Running,
    "local": Processes,
    **dict.fromkeys(("slurm", "pbs", "sge", "lsf"), Queue),
}


def read_cluster(cluster: str) -> ClusterSpec:
    """What `--cluster` names: an address, a cluster file, or the JSON of `--scheduler-file`."""
    if "://" in cluster or re.fullmatch(r"[\w.-]+:\d+", cluster):
        return Running(address=cluster)
    file = Path(cluster).expanduser()
    if not file.exists():
        raise InputError(
            f"There is no cluster file {file}. A cluster is an address such as tls://HOST:8786, "
            "or a TOML file."
        )
    table = _scheduler_file(file) if file.suffix == ".json" else read_toml(file, what="cluster")
    if not table.keys() & {"kind", "address"}:
        raise InputError(f'{file} needs a `kind`, such as "slurm", or a scheduler\'s `address`.')
    kind = str(table.setdefault("kind", "scheduler"))
    if kind not in _KINDS:
        raise InputError(f"{file}: `kind` cannot be {kind!r}. {suggest(kind, _KINDS)}")
    try:
        return _KINDS[kind].model_validate(table, context=file.parent)
    except ValidationError as error:
        complaints = [_complaint(_KINDS[kind], detail) for detail in error.errors()]
        raise InputError("\n".join(f"{file}: {text}" for text in complaints)) from None


def _scheduler_file(file: Path) -> dict[str, Any]:
    try:
        return {"address": json.loads(file.read_bytes())["address"]}
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{file} is not from `dask scheduler --scheduler-file`: {error}."
        ) from None


def _complaint(kind: type[ClusterSpec], detail: Any) -> str:
    name = str(detail["loc"][0])
    match detail["type"]:
        case "extra_forbidden":
            return f"there is no setting {name!r}. {suggest(name, kind.model_fields)}"
        case "missing":
            return f"the setting {name!r} is missing."
        case "value_error":
            return f"`{name}`: {detail['ctx']['error']}."
        case _:
            return f"`{name}` {detail['msg'].removeprefix('Input ')}."
