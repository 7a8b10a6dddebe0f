"""What `Storage` promises, on a disk and on S3."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.storage import manifest_path, open_storage, result_folder

KEY = "ab" * 16


def attempt(storage, name):
    """Write an attempt's store, and give its manifest."""
    storage.write(f"{storage.draft(KEY, name)}/{name}.zarr/chunk", name.encode())
    return json.dumps({"store": f"{name}.zarr"}).encode()


def test_files_and_folders(storage):
    storage.write("a/b/c", b"123")
    storage.replace("a/d", b"old")
    storage.replace("a/d", b"")
    storage.write("ab", b"a name that starts alike")
    assert storage.read("a/b/c") == b"123"
    assert storage.read("a/d") == b""
    assert storage.names("a") == ["b", "d"]
    assert sorted(storage.walk("a")) == [("a/b/c", 3), ("a/d", 0)]
    assert all(map(storage.exists, ["a", "a/b", "a/d"]))
    storage.move("a/b", "e/f")
    storage.move("a/d", "e/g")
    assert sorted(storage.walk("e")) == [("e/f/c", 3), ("e/g", 0)]
    storage.remove("a")
    storage.remove("e/g")
    assert storage.names("e") == ["f"]
    assert storage.exists("ab")


def test_what_is_absent(storage):
    storage.write("file", b"1")
    with pytest.raises(FileNotFoundError):
        storage.read("absent")
    assert not storage.exists("fil")
    for path in ("absent", "file"):
        assert storage.names(path) == list(storage.walk(path)) == []
    storage.remove("absent")


def test_a_result_is_visible_only_once_it_is_published(storage):
    manifest = attempt(storage, "first")
    assert not storage.published([KEY])
    assert storage.publish(KEY, "first", manifest)
    assert storage.published([KEY, "cd" * 16]) == {KEY}
    storage.discard(KEY, "first")
    assert storage.read(f"{result_folder(KEY)}/first.zarr/chunk") == b"first"


def test_a_later_attempt_loses_and_leaves_nothing(storage):
    manifests = {name: attempt(storage, name) for name in ("first", "second")}
    assert [storage.publish(KEY, *item) for item in manifests.items()] == [True, False]
    storage.discard(KEY, "second")
    assert storage.read(manifest_path(KEY)) == manifests["first"]
    assert storage.names(result_folder(KEY)) == ["first.zarr", "manifest.json"]
    assert not storage.names("drafts")


def test_one_of_many_attempts_at_once_wins_on_a_disk(tmp_path):
    """moto does not check and write in one step, as S3 does, so it cannot show this."""
    storage = open_storage(tmp_path)
    manifests = {str(number): attempt(storage, str(number)) for number in range(16)}
    with ThreadPoolExecutor(16) as pool:
        won = list(pool.map(lambda item: storage.publish(KEY, *item), manifests.items()))
    assert sum(won) == 1
    assert storage.names(result_folder(KEY)) == [f"{won.index(True)}.zarr", "manifest.json"]


def test_the_remains_of_a_result_do_not_keep_it_from_being_published(storage):
    storage.publish(KEY, "first", attempt(storage, "first"))
    storage.remove(manifest_path(KEY))
    assert storage.publish(KEY, "second", attempt(storage, "second"))


def test_no_credential_travels_with_it(storage, dummy_secrets):
    storage.write("file", b"1")
    packed = pickle.dumps(storage)
    assert pickle.loads(packed).read("file") == b"1"
    assert not any(secret.encode() in packed for secret in dummy_secrets)


@pytest.mark.parametrize("url", ["s3://id:hidden@lab/x", "s3://lab/x?key=hidden", "ftp://hidden"])
def test_an_address_with_credentials_is_refused_and_not_repeated(url):
    with pytest.raises(WorkspaceError) as refused:
        open_storage(url)
    assert "hidden" not in str(refused.value)


def test_a_missing_bucket_is_named(s3, cli, study):
    assert "bucket of s3://absent/x does not" in cli("run", study, "-w", "s3://absent/x", status=1)


def test_missing_credentials_are_named(s3, rig):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        del rig.env[name]
    rig.env |= {"AWS_EC2_METADATA_DISABLED": "true"}
    assert "Check the AWS credentials" in rig.call("ls", "-w", f"{s3}/x", status=1)
