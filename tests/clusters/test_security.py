"""Nothing that voxlex starts takes orders from a stranger, on the network or on this machine."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from clusters.queues import stand_in
from clusters.rig import MEAN, is_gone, listening, until, write_toml
from conftest import need

MAKE_KEYS = Path(__file__).resolve().parents[2] / "deploy/make-keys"
HEAD, NODE = "198.51.100.1", "198.51.100.2"

#: Says of each of a process's own ports whether it is TLS that asks for a certificate.
HANDSHAKE = """
import contextlib, json, socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
def mutual(host, port):
    address = host.replace("0.0.0.0", "127.0.0.1"), port
    # An HTTP server would wait for ever for the end of a handshake's first line.
    with socket.create_connection(address) as plain, contextlib.suppress(ConnectionError):
        plain.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
        if plain.recv(4) == b"HTTP":
            return False
    with socket.create_connection(address) as plain:
        try:
            wrapped = context.wrap_socket(plain)
        except OSError:
            return False
        try:
            return not wrapped.recv(1)
        except OSError:
            return True
print(json.dumps([mutual(*address) for address in json.loads(sys.argv[1])]))
"""


def without_mutual_tls(rig, addresses, inside=()):
    addresses = sorted(addresses)
    probe = rig.start(*inside, sys.executable, "-c", HANDSHAKE, json.dumps(addresses), "--json")
    return [address for address, ok in zip(addresses, rig.finish(probe), strict=True) if not ok]


def serves_nothing(address):
    with pytest.raises(HTTPError) as refused:
        build_opener(ProxyHandler({})).open("http://{}:{}/health".format(*address))
    return refused.value.code == 404


def test_the_default_cluster_listens_only_on_loopback_and_serves_nothing(rig, gated, gate):
    process = rig.voxlex("run", gated)
    gate.wait()
    addresses = listening(process)
    assert {host for host, _ in addresses} == {"127.0.0.1"}
    assert all(map(serves_nothing, addresses))


def test_local_processes_use_mutual_tls_and_end_with_their_run(rig, gated, gate, ws, tmp_path):
    file = write_toml(tmp_path / "local.toml", {"kind": "local", "processes": 2, "threads": 1})
    rig.call("submit", gated, "--cluster", file)
    run = ws.handle()
    driver = rig.adopt(json.loads(ws.storage.read(f"{run.log.folder}/alive"))["pid"])
    until(lambda: len(gate.pids()) == 2)
    family, addresses = [driver, *driver.children(recursive=True)], listening(driver)
    assert {host for host, _ in addresses} == {"127.0.0.1"}
    plain = without_mutual_tls(rig, addresses)
    assert len(plain) == 3, "an HTTP port for the scheduler and each worker"
    assert all(map(serves_nothing, plain))
    gate.set("open")
    assert run.wait().computed == 10
    until(lambda: all(map(is_gone, family)), "the cluster's end")


@pytest.fixture
def hosts():
    """Command prefixes for two network namespaces that are joined to each other alone."""
    names = [f"voxlex-{secrets.token_hex(4)}" for _ in range(2)]

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True)

    can = shutil.which("ip") and not subprocess.call(["ip", "netns", "add", names[0]])
    need(can, "iproute2, and the right to make network namespaces")
    try:
        ip(f"netns add {names[1]}")
        ip(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
        for name, address in zip(names, (HEAD, NODE), strict=True):
            ip(f"-n {name} address add {address}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        yield [("ip", "netns", "exec", name) for name in names]
    finally:
        for name in names:
            subprocess.call(["ip", "netns", "delete", name])


def test_separate_hosts_with_mutual_tls(hosts, rig, study, ws, tmp_path):
    need(shutil.which("openssl"), "openssl")
    head, node = hosts
    for folder in ("lab", "stranger"):
        subprocess.run([MAKE_KEYS, tmp_path / folder], check=True, capture_output=True)

    def keys(role):
        files = {"ca-file": "ca.pem", "cert": f"{role}.pem", "key": f"{role}.key"}
        return [f"--tls-{option}={tmp_path}/lab/{name}" for option, name in files.items()]

    def cluster_file(whose):
        files = {"ca": "lab/ca.pem", "cert": f"{whose}/client.pem", "key": f"{whose}/client.key"}
        return write_toml(
            tmp_path / f"{whose}.toml",
            {"address": scheduler.address.removeprefix("tls://")} | files,
        )

    scheduler = rig.scheduler("--protocol=tls", *keys("scheduler"), host=HEAD, inside=head)
    worker = rig.worker(scheduler, *keys("worker"), host=NODE, inside=node)
    assert worker.address.startswith(f"tls://{NODE}:")
    stranger = rig.voxlex("run", study, "--cluster", cluster_file("stranger"), inside=node)
    assert "cannot be reached" in rig.finish(stranger, status=1)
    rig.call("submit", study, "--cluster", cluster_file("lab"), inside=head)
    assert ws.handle().wait().computed == 7
    assert ws.table("mean")["mean"].item() == pytest.approx(MEAN)


def test_a_queue_cluster_shows_only_mutual_tls_and_no_key(hosts, rig, gated, gate, tmp_path):
    head, node = hosts
    settings = {"kind": "pbs", "cores": 1, "memory": "4GB", "walltime": "1:00:00", "jobs": 1}
    file = write_toml(tmp_path / "pbs.toml", settings | {"host": HEAD})
    with stand_in(rig, "pbs", inside=node) as queue:
        process = rig.voxlex("run", gated, "--cluster", file, inside=head)
        gate.wait()
        (job,) = queue.jobs()
        for inside in hosts:
            lines = subprocess.check_output([*inside, "ss", "-Hltn4"], text=True).splitlines()
            pairs = (line.split()[3].split(":") for line in lines)
            addresses = {(host, int(port)) for host, port in pairs}
            assert any(host != "127.0.0.1" for host, _ in addresses)
            plain = without_mutual_tls(rig, addresses, inside)
            assert {host for host, _ in plain} == {"127.0.0.1"}
        (key,) = tmp_path.glob("state/voxlex/*/key.pem")
        secret = key.read_text().splitlines()[1]
        assert not (key.stat().st_mode | key.parent.stat().st_mode) & 0o077
        assert not any(secret in str(p.cmdline()) for p in [job, *job.children(recursive=True)])
        gate.set("open")
        rig.finish(process)
    files = [Path(folder, name) for folder, _, names in os.walk(tmp_path) for name in names]
    assert not [file for file in files if secret.encode() in file.read_bytes()]
