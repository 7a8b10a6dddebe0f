"""The store's own reader and writer, against zarr-python and NumPy."""

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from voxlex.store import Array, Store, written
from voxlex_catalog.errors import DamagedError
from voxlex_catalog.storage import Disk


def write(folder, values, chunks=None):
    files = {}
    written.set(files)
    dims = [f"d{n}" for n in range(values.ndim)]
    draft = Array.new(Store(Disk(str(folder)), "s"), "a", dims, values.shape, values.dtype, chunks)
    draft[()] = values
    info = draft.seal({})
    checksums = {path: checksum for path, (checksum, _) in files.items()}
    return Array.stored(Store(Disk(str(folder)), "s", checksums), "a", info)


@given(
    shape=st.lists(st.integers(0, 7), max_size=3),
    dtype=st.sampled_from(["?", "u1", ">i2", "i8", "u8", "f4", ">f8", "U3"]),
    data=st.data(),
)
def test_any_array_and_slice_reads_back(tmp_path_factory, shape, dtype, data):
    folder = tmp_path_factory.mktemp("store")
    values = np.asarray(np.random.default_rng(0).integers(0, 3, shape)).astype(dtype)
    array = write(folder, values, [data.draw(st.integers(1, 8)) for _ in shape])
    where = tuple(slice(data.draw(st.integers(0, n)), data.draw(st.integers(0, 9))) for n in shape)
    assert array[where].tolist() == values[where].tolist()
    assert np.asarray(zarr.open_array(folder / "s/a", mode="r")[...]).tolist() == values.tolist()


def test_labels_stay_as_typed(tmp_path):
    labels = np.array(["01", "1", "nan", "", "naïve 猫"])
    assert write(tmp_path, labels)[()].tolist() == labels.tolist()


@pytest.mark.parametrize("span", [slice(1, 8), slice(0, 3)])
def test_a_write_must_be_of_whole_chunks(tmp_path, span):
    array = write(tmp_path, np.arange(8.0), [4])
    with pytest.raises(ValueError, match="not whole chunks"):
        array[span] = np.zeros(8)[span]


@pytest.mark.parametrize("harm", ["lost", "flipped", "swapped"])
def test_damage_raises_for_jobs_and_users_alike(run, toy, tmp_path, harm):
    ws = run(toy)
    result = ws.results("scaled")[0]
    chunk = tmp_path / "workspace" / result.folder / "value/c.0"
    if harm == "lost":
        chunk.unlink()
    elif harm == "flipped":
        chunk.write_bytes(chunk.read_bytes()[:-1] + b"\x01")
    else:
        chunk.write_bytes(chunk.with_name("c.1").read_bytes())
    with pytest.raises(DamagedError, match="voxlex verify"):
        result.read("value")
    with pytest.raises(DamagedError):
        ws.open("scaled").value.to_numpy()
