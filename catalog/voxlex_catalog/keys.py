"""Content keys: two units have the same key when they must give the same result."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any


def content_key(
    *,
    job: str,
    version: int,
    parameters: Mapping[str, Any],
    labels: Mapping[str, Any],
    details: Mapping[str, Any],
    files: Mapping[str, str],
    inputs: Mapping[str, Sequence[str]],
) -> str:
    """128 bits of the SHA-256 of a unit's canonical JSON.

    `files` and `inputs` give each role's checksum or keys. Roles and parameter names are sorted.
    Order inside a parameter's value is kept, since it can decide the order of a result's rows.
    """
    parts = [sorted(part.items()) for part in (parameters, labels, details, files, inputs)]
    text = json.dumps([job, version, *parts], separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]
