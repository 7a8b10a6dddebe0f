"""What in a workspace is voxlex's. The folder may also hold the user's files, under any name."""

import re
from collections.abc import Iterator

from voxlex_catalog.runs import RUN_ID
from voxlex_catalog.storage import Storage

KEY, ATTEMPT = "[0-9a-f]{32}", "[0-9a-f]{8}"
#: What `verify` found damaged goes into a folder that is named, as runs are, for the moment.
ASIDE = RUN_ID.pattern


def matching(storage: Storage, folder: str, pattern: str) -> list[str]:
    return [name for name in storage.names(folder) if re.fullmatch(pattern, name)]


def result_keys(storage: Storage) -> Iterator[str]:
    """The key of each result's folder. On S3, that includes those that hold only drafts."""
    for shard in matching(storage, "results", "[0-9a-f]{2}"):
        yield from matching(storage, f"results/{shard}", f"(?={shard}){KEY}")
