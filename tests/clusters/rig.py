"""Real processes for tests: voxlex's command, Dask's, and whatever else a fixture starts."""

import json
import os
import random
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from voxlex_catalog.manifest import read_manifest

PLUGINS = Path(__file__).resolve().parents[1] / "plugin"
#: Only a test that fails waits this long, so it can be generous to a loaded machine.
PATIENCE = 400
MEAN = 2 * (15 + 40 + 75) / 3
NO_DASHBOARD = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def until(condition, what="the condition"):
    """The condition's first true value. Counting sleeps keeps a suspended test from timing out."""
    for _ in range(PATIENCE * 10):
        if value := condition():
            return value
        time.sleep(0.1)
    raise TimeoutError(f"waited in vain for {what}")


def free_port():
    """Below the ports that the system hands out, so that nothing takes it before it is used."""
    for port in random.SystemRandom().sample(range(12000, 32000), 1000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def write_toml(file, tables):
    """Flat settings, or a dict of steps. JSON's scalars and lists are TOML's too."""

    def lines(table):
        return "".join(
            f"{name} = {json.dumps(value, default=str)}\n" for name, value in table.items()
        )

    if all(isinstance(table, dict) for table in tables.values()):
        file.write_text("".join(f"[steps.{name}]\n{lines(step)}" for name, step in tables.items()))
    else:
        file.write_text(lines(tables))
    return file


def contents(workspace):
    """The stored bytes and tables of the latest run, by key. Reading checks each chunk."""
    record = workspace.handle().log.plan()
    found = {}
    for key in {unit["key"] for step in record["steps"] for unit in step["units"]}:
        manifest = read_manifest(workspace.storage, key)
        found[key] = manifest["checksums"], manifest["tables"]
    assert workspace.verify(repair=False).ok
    return found


def listening(*processes):
    """The addresses on which these processes and their children accept connections."""
    family = [member for p in processes for member in (p, *p.children(recursive=True))]
    sockets = []
    for member in family:
        with suppress(psutil.NoSuchProcess):
            sockets += member.net_connections("tcp")
    return {tuple(found.laddr) for found in sockets if found.status == psutil.CONN_LISTEN}


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Rig:
    """Starts processes with their output in `folder`, and ends them and their children."""

    def __init__(self, folder):
        self.folder, self.started = folder, []
        self.env = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(PLUGINS), os.getenv("PYTHONPATH")])),
            "VOXLEX_WORKSPACE": str(folder / "workspace"),
            "XDG_STATE_HOME": str(folder / "state"),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "DASK_TEMPORARY_DIRECTORY": str(folder),
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": f"{PATIENCE}s",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.started):
            self.kill(process)

    def start(self, *words, env=None, **options):
        stem = self.folder / f"process-{len(self.started)}"
        out, err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with out.open("w") as stdout, err.open("w") as stderr:
            process = psutil.Popen(
                [str(word) for word in words],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=self.env | (env or {}),
                cwd=self.folder,
                **options,
            )
        process.out, process.err = out, err
        self.started.append(process)
        return process

    def kill(self, process):
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        if isinstance(process, psutil.Popen):
            process.wait()

    def finish(self, process, status=0):
        """Wait for a process, and give its output: parsed if it is JSON, and else both streams."""
        until(lambda: process.poll() is not None, process.args)
        out, err = process.out.read_text(), process.err.read_text()
        assert process.returncode == status, out + err
        assert "Traceback" not in err, err
        return json.loads(out) if "--json" in process.args and out else out + err

    def voxlex(self, *words, inside=(), **options):
        return self.start(*inside, sys.executable, "-m", "voxlex", *words, **options)

    def call(self, *words, status=0, **options):
        return self.finish(self.voxlex(*words, **options), status)

    def scheduler(self, *words, host="127.0.0.1", inside=()):
        command = (sys.executable, "-m", "dask", "scheduler", "--host", host, "--port", 0)
        process = self.start(*inside, *command, *NO_DASHBOARD, *words)
        process.address = self.logged(process, r"Scheduler at: +(\S+)")[1]
        return process

    def worker(self, scheduler, *words, host="127.0.0.1", inside=(), env=None):
        """One that has joined the scheduler. It has no nanny, so killing it is final."""
        command = (sys.executable, "-m", "dask", "worker", scheduler.address, "--no-nanny")
        # Dask's own limit is one core's share of the memory, which on some machines is too little.
        words = ("--host", host, "--nthreads", 1, "--memory-limit", 0, *NO_DASHBOARD, *words)
        process = self.start(*inside, *command, *words, env=env)
        self.logged(process, "Registered to")
        process.address = self.logged(process, r"Start worker at: +(\S+)")[1]
        return process

    def logged(self, process, pattern):
        def look():
            ended, text = process.poll() is not None, process.err.read_text()
            found = re.search(pattern, text)
            assert found or not ended, text
            return found

        return until(look, pattern)

    def adopt(self, pid):
        """Take charge of a process that one of ours detached."""
        self.started.append(process := psutil.Process(pid))
        return process


class Gate:
    """The test's side of `hazards.pass_gate`."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def set(self, *names):
        for name in names:
            (self.folder / name).touch()

    def arrivals(self):
        """Each subject that has come to the gate, with the id of the process that it came in."""
        return {(file.stem, int(file.suffix[1:])) for file in self.folder.glob("*.*")}

    def pids(self):
        return {pid for _, pid in self.arrivals()}

    def wait(self):
        return until(self.arrivals, "a unit at the gate")
