"""What `--cluster` takes, and what it says to the rest."""

import pytest

from clusters.rig import free_port, write_toml
from voxlex import InputError
from voxlex.clusters import connect
from voxlex.clusters.files import Running, read_cluster, seconds
from voxlex_catalog.runs import RunLog

SLURM = {"kind": "slurm", "cores": 4, "memory": "16GB", "walltime": "04:00:00"}


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:8786", "localhost:8786"])
def test_an_address_is_not_a_file(address):
    assert read_cluster(address) == Running(address=address)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "slrum"}, "Did you mean 'slurm'"),
        ({"kind": 3}, "Choose from: local, lsf"),
        ({"core": 2}, "no setting 'core'. Did you mean 'cores'"),
        ({"cores": 0}, "`cores` should be greater than 0"),
        ({"memory": "16"}, 'such as "16GB"'),
        ({"memory": "1.2.3GB"}, "`memory`"),
        ({"walltime": "10:00"}, "HH:MM:SS"),
        ({"walltime": "00:00:30"}, "a minute or more"),
        ({"kind": "scheduler", "ca": "ca.pem"}, "there is no file .*ca.pem"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(tmp_path, change, message):
    with pytest.raises(InputError, match=f"cluster.toml: .*{message}"):
        read_cluster(str(write_toml(tmp_path / "cluster.toml", SLURM | change)))


@pytest.mark.parametrize("content", [b"kind = slurm", b"\xff\xfe\x00", b"", None])
@pytest.mark.parametrize("name", ["cluster.toml", "scheduler.json"])
def test_what_is_no_cluster_file_is_refused(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read_cluster(str(tmp_path / name))


def test_a_missing_kind_is_named(tmp_path):
    with pytest.raises(InputError, match="needs a `kind`"):
        read_cluster(str(write_toml(tmp_path / "cluster.toml", {"cores": 4})))


def test_paths_start_at_the_file_and_a_byte_order_mark_is_ignored(tmp_path):
    (tmp_path / "ca.pem").touch()
    file = tmp_path / "cluster.toml"
    file.write_bytes(b'\xef\xbb\xbfaddress = "tls://127.0.0.1:1"\r\nca = "ca.pem"\r\n')
    assert read_cluster(str(file)).ca == tmp_path / "ca.pem"


def test_walltimes():
    assert [seconds(text) for text in ("0:01:30", "36:00:00", "2-01:00:00")] == [90, 129600, 176400]


@pytest.mark.parametrize("command", ["run", "submit"])
@pytest.mark.parametrize(("scheme", "cause"), [("tcp", "cannot be reached"), ("tls", "TLS files")])
def test_an_absent_cluster_starts_no_run(cli, study, ws, monkeypatch, command, scheme, cause):
    monkeypatch.setattr(connect, "CONNECT_SECONDS", 0.2)
    assert cause in cli(
        command, study, "--cluster", f"{scheme}://127.0.0.1:{free_port()}", status=1
    )
    assert not RunLog.all(ws.storage)
