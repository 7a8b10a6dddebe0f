"""A client for whatever cluster the user named."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from distributed import Client, Security
from distributed.utils import silence_logging_cmgr

from voxlex.clusters.files import ClusterSpec, Processes, Queue, Running, read_cluster
from voxlex.clusters.local import hushed, local_client, process_client
from voxlex.problems import InputError
from voxlex_catalog.errors import WorkspaceError

CONNECT_SECONDS = 10


def connect(cluster: str | None, threads: int | None) -> AbstractContextManager[Client]:
    if cluster is None:
        return local_client(threads)
    if threads:
        warnings.warn("`threads` is not used: a cluster has its own number.", stacklevel=2)
    return open_cluster(read_cluster(cluster))


def open_cluster(spec: ClusterSpec) -> AbstractContextManager[Client]:
    """Whatever this starts ends with the context."""
    match spec:
        case Running():
            return _running(spec)
        case Processes():
            return process_client(spec.processes, spec.threads, spec.memory)
        case Queue():
            from voxlex.clusters.queues import queue_client

            return queue_client(spec)


@contextmanager
def _running(spec: Running) -> Iterator[Client]:
    """TLS files that the spec does not name come from Dask's own configuration."""
    named = {"tls_ca_file": spec.ca, "tls_client_cert": spec.cert, "tls_client_key": spec.key}
    files = {name: str(path) for name, path in named.items() if path}
    security = Security(require_encryption=bool(files) or None, **files)
    tls = security.get_tls_config_for_role("client")
    address = f"tls://{spec.address}" if files and "://" not in spec.address else spec.address
    if address.startswith("tls://") and not (tls["ca_file"] and tls["cert"]):
        raise InputError(
            f"{spec.address} needs TLS files. Name `address`, `ca`, `cert` and `key` in a "
            "cluster file, and give that file as the cluster."
        )
    # The driver reports a lost connection once, in the user's terms.
    with silence_logging_cmgr(logging.CRITICAL):
        try:
            client = Client(
                address, security=security, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, RuntimeError) as error:
            cause = str(error.__cause__ or error).rpartition(">: ")[2]
            raise WorkspaceError(
                f"The cluster at {spec.address} cannot be reached ({cause}). Check the address, "
                "and any TLS files."
            ) from None
        with client:
            yield hushed(client)
