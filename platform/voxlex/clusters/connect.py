"""A client for whatever cluster the user named."""

from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Client

from voxlex.clusters.local import local_client
from voxlex_catalog.errors import WorkspaceError


@contextmanager
def connect(cluster: str | None, threads: int | None) -> Iterator[Client]:
    if cluster is None:
        with local_client(threads) as client:
            yield client
        return
    try:
        client = Client(cluster, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise WorkspaceError(f"The cluster at {cluster} cannot be reached: {error}") from None
    with client:
        yield client
