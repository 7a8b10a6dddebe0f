"""deploy/, as far as it can be run with no container engine."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import dask
import pytest
import yaml

from clusters.rig import free_port
from conftest import need
from voxlex.clusters.files import Queue, read_cluster
from voxlex.clusters.local import WORKER_PROCESSES

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
CLUSTER, _ = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())


def composed(role):
    return shlex.split(COMPOSE["services"][role]["command"]), {}


def operated(role):
    (container,) = CLUSTER["spec"][role]["spec"]["containers"]
    return container["args"], {item["name"]: item["value"] for item in container.get("env", [])}


@pytest.mark.parametrize("command", [composed, operated])
def test_the_containers_commands_and_settings_make_a_cluster(command, rig, study, tmp_path):
    need(shutil.which("openssl"), "openssl")
    subprocess.run([DEPLOY / "make-keys", tmp_path / "keys"], check=True, capture_output=True)
    address = f"tls://127.0.0.1:{(port := free_port())}"

    def settings(role):
        (folder := tmp_path / role).mkdir()
        for source, target in {"ca.pem": "ca", f"{role}.pem": "cert", f"{role}.key": "key"}.items():
            shutil.copy(tmp_path / "keys" / source, folder / f"{target}.pem")
        text = (DEPLOY / "dask.yaml").read_text().replace("/tls/", f"{folder}/")
        (folder / "dask.yaml").write_text(text)
        return {"DASK_CONFIG": str(folder / "dask.yaml")}

    def start(role, *more):
        words, env = command(role)
        words = [address if word.startswith("tls://") else word for word in words]
        env = dict.fromkeys(env, address) | settings(role)
        return rig.start(sys.executable, "-m", *words, "--host=127.0.0.1", *more, env=env)

    rig.logged(start("scheduler", f"--port={port}"), f"Scheduler at: +{address}")
    rig.logged(start("worker"), "Registered to")
    summary = rig.call("run", study, "--cluster", address, "--json", env=settings("client"))
    assert summary["computed"] == 7


def test_compose_publishes_no_port_and_has_no_password_of_its_own():
    assert not any("ports" in service for service in COMPOSE["services"].values())
    password = COMPOSE["services"]["catalog"]["environment"]["POSTGRES_PASSWORD"]
    assert password.startswith("${VOXLEX_PASSWORD:?")


def test_the_images_copy_only_what_is_there():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    sources = [word for line in lines if line.startswith("COPY") for word in line.split()[1:-1]]
    files = (DEPLOY / "voxlex.def").read_text().partition("%files")[2].partition("%")[0]
    assert set(files.split()[::2]) == set(sources) - {"deploy/dask.yaml"}
    assert all((DEPLOY.parent / source).exists() for source in sources)
    admitted = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    assert all(f"!{source}" in admitted for source in sources)


def test_workers_in_an_image_have_the_settings_of_those_that_voxlex_starts():
    config = yaml.safe_load((DEPLOY / "dask.yaml").read_text())
    for name, value in WORKER_PROCESSES.items():
        if not name.startswith("distributed.deploy"):
            assert dask.config.get(name, config=config) == value


def test_the_slurm_recipe_is_a_cluster_file():
    assert isinstance(read_cluster(str(DEPLOY / "slurm.toml")), Queue)
