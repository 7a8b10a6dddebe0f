"""The same tests run on a disk and on S3, and with SQLite and PostgreSQL."""

import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from clusters.fixtures import *  # noqa: F403
from clusters.rig import Rig, answers, free_port, until
from conftest import need
from voxlex import Workspace
from voxlex_catalog.storage import open_storage

#: Dummies, which the tests look for in everything that voxlex writes.
SECRETS = {"AWS_SECRET_ACCESS_KEY": "dummy-s3-secret", "PGPASSWORD": "dummy-pg-secret"}


@pytest.fixture(scope="package")
def s3(tmp_path_factory):
    """moto's server on loopback, with one bucket, as the only S3 that this process knows."""
    s3fs, port = pytest.importorskip("s3fs"), free_port()
    with Rig(tmp_path_factory.mktemp("s3")) as rig, pytest.MonkeyPatch.context() as patch:
        rig.start(sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        settings = {
            "ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "ACCESS_KEY_ID": "dummy",
            "SECRET_ACCESS_KEY": SECRETS["AWS_SECRET_ACCESS_KEY"],
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        until(lambda: answers(port), "moto")
        s3fs.S3FileSystem.clear_instance_cache()
        s3fs.S3FileSystem().mkdir("lab")
        yield "s3://lab"
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture(scope="package")
def postgres():
    """Makes a new database on a server on loopback, and gives its address with the password."""
    places = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    need(initdb := shutil.which("initdb", path=os.pathsep.join(places)), "PostgreSQL")
    psycopg, port, password = pytest.importorskip("psycopg"), free_port(), SECRETS["PGPASSWORD"]
    # PostgreSQL will not run as root.
    user = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(dir="/tmp") as name, Rig(folder := Path(name)) as rig:
        (folder / "password").write_text(password)
        for path in (folder, folder / "password") if user else ():
            shutil.chown(path, **user)
        options = ("--auth=scram-sha-256", "--username=lab", "--pwfile=password", "--no-sync")
        rig.finish(rig.start(initdb, *options, "--encoding=UTF8", "--no-locale", "data", **user))
        options = ("-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F")
        server = rig.start(Path(initdb).with_name("postgres"), *options, **user)
        rig.logged(server, "ready to accept connections")
        address = f"postgresql://lab:{password}@127.0.0.1:{port}"

        def new_database():
            with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
                connection.execute(f"create database {(name := 'd' + secrets.token_hex(4))}")
            return f"{address}/{name}"

        yield new_database
        server.terminate()
        server.wait()


def new_location(kind, request):
    parent = request.getfixturevalue("s3" if kind == "s3" else "tmp_path")
    return f"{parent}/{secrets.token_hex(4)}"


@pytest.fixture(params=["disk", "s3"])
def storage(request):
    return open_storage(new_location(request.param, request))


@pytest.fixture(params=["disk-sqlite", "disk-postgres", "s3-sqlite"])
def ws(request, client, monkeypatch, tmp_path, cli):
    """A workspace that commands use too. Its `go` runs a dict of steps."""
    kind, catalog = request.param.split("-")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("VOXLEX_WORKSPACE", new_location(kind, request))
    if catalog == "postgres":
        monkeypatch.setenv("VOXLEX_CATALOG", request.getfixturevalue("postgres")())
    ws = Workspace()
    ws.go = lambda steps, *overrides: ws.run(
        {"steps": steps}, client=client, overrides=overrides, progress=False
    )
    return ws


@pytest.fixture
def dummy_secrets():
    return list(SECRETS.values())
