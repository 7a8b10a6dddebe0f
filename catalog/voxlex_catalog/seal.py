"""A manifest's last field is the checksum of all before it, since tables live nowhere else."""

import hashlib
import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from voxlex_catalog.manifest import Manifest

_FIELD = b', "seal": "'


def sealed(manifest: "Manifest") -> bytes:
    return _closed(json.dumps(manifest, allow_nan=False).encode().removesuffix(b"}"))


def is_sealed(data: bytes) -> bool:
    return data == _closed(data.rpartition(_FIELD)[0])


def _closed(body: bytes) -> bytes:
    return body + _FIELD + hashlib.sha256(body).hexdigest().encode() + b'"}'
