"""Batch systems for tests: a real SLURM on one node, and stand-ins for the others' commands."""

import os
import secrets
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from clusters.rig import Rig, free_port, is_gone, listening, until
from conftest import need

SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller}
SlurmdPort={node}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MessageTimeout=100
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=short Nodes=localhost Default=YES State=UP
"""

#: The daemons listen on the address of the host's name, so they are given one that is loopback.
AS_LOCALHOST = ("unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh")


class Slurm:
    def __init__(self, conf):
        self.env = {"SLURM_CONF": str(conf)}

    def ask(self, *words):
        env = os.environ | self.env
        return subprocess.run(words, env=env, capture_output=True, text=True).stdout.split()

    def jobs(self):
        return self.ask("squeue", "--noheader", "--format=%i")

    def clear(self):
        if jobs := self.jobs():
            self.ask("scancel", *jobs)
        until(lambda: not self.jobs(), "an empty queue")


@contextmanager
def real_slurm():
    daemons = ("munged", "slurmctld", "slurmd", "sbatch", "unshare")
    need(all(map(shutil.which, daemons)) and os.geteuid() == 0, "SLURM and munge, and to be root")
    # A socket's path has to be short.
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, Rig(folder := Path(name)) as rig:
        conf, key = folder / "slurm.conf", folder / "munge.key"
        conf.write_text(SLURM_CONF.format(folder=folder, controller=free_port(), node=free_port()))
        key.touch(0o600)
        key.write_bytes(secrets.token_bytes(128))
        files = (f"--{what}-file={folder}/munge.{what}" for what in ("key", "pid", "seed"))
        rig.start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists, "munged")
        slurm = Slurm(conf)
        for made in ("state", "spool"):
            (folder / made).mkdir()
        started = [rig.start(*AS_LOCALHOST, daemon, "-D", env=slurm.env) for daemon in daemons[1:3]]
        for daemon in started:
            rig.logged(daemon, "started on")
        until(lambda: slurm.ask("sinfo", "--noheader", "--format=%t") == ["idle"], "an idle node")
        assert {host for host, _ in listening(*started)} == {"127.0.0.1"}
        try:
            yield slurm
        finally:
            slurm.clear()


#: What each system's command prints for a job, and its commands to submit and to cancel.
DIALECTS = {
    "pbs": ("$!.server", "qsub", "qdel"),
    "sge": ("$!", "qsub", "qdel"),
    "lsf": ("Job <$!> is submitted.", "bsub", "bkill"),
}


class StandIn:
    """Runs each job at once, in a process group whose id is the job's."""

    def __init__(self, folder):
        self.folder = folder

    def scripts(self):
        return [file.read_text() for file in self.folder.glob("job.*")]

    def jobs(self):
        found = []
        for file in self.folder.glob("id.*"):
            with suppress(psutil.NoSuchProcess):
                job = psutil.Process(int(file.suffix[1:]))
                if not is_gone(job) and str(self.folder) in str(job.cmdline()):
                    found.append(job)
        return found

    def processes(self):
        """With the workers of a job whose script has ended, which may still be clearing up."""
        ids, found = {int(file.suffix[1:]) for file in self.folder.glob("id.*")}, []
        for process in psutil.process_iter():
            with suppress(psutil.Error, ProcessLookupError):
                if os.getsid(process.pid) in ids and str(self.folder) in str(process.environ()):
                    found.append(process)
        return found


@contextmanager
def stand_in(rig, kind, inside=()):
    queue = StandIn(rig.folder / "queue")
    queue.folder.mkdir()
    answer, submit, cancel = DIALECTS[kind]
    commands = {
        submit: f"""
            for last; do :; done
            job=$(mktemp {queue.folder}/job.XXXXXX)
            cat "${{last:--}}" >"$job"
            setsid {shlex.join(inside)} bash "$job" >/dev/null 2>&1 </dev/null &
            touch {queue.folder}/id.$!
            echo "{answer}"
        """,
        cancel: f'[ -e {queue.folder}/id.$1 ] && kill -TERM -- "-$1"',
        "lsid": "echo IBM Spectrum LSF 10.1.0.0",
    }
    for name, text in commands.items():
        (queue.folder / name).write_text(f"#!/bin/bash\n{text}\n")
        (queue.folder / name).chmod(0o755)
    rig.env["PATH"] = f"{queue.folder}:{rig.env['PATH']}"
    try:
        yield queue
    finally:
        until(lambda: not [rig.kill(process) for process in queue.processes()], "the jobs' end")
