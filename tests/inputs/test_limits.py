"""Files that claim or hold far too much are refused under a cap on memory and processor time."""

import gzip
import json
import struct
import subprocess
import sys
import zlib

import nibabel as nib
import numpy as np
import pytest

# Each reader may use 400 MB beyond its imports. The files hold 8 GB or more, so reading any of
# them to its end would take longer than all are allowed together.
CAPPED = """
import json, pathlib, resource, sys, time
import nibabel, PIL.Image, scipy.io
from voxlex.problems import InputError
from voxlex_jobs.features.vectors import open_vectors, stream_vectors
from voxlex_jobs.images.pictures import read_grey
from voxlex_jobs.patterns.read_mitchell import read_trials
from voxlex_jobs.patterns.read_tables import read_pattern_table
from voxlex_jobs.regions.atlas import read_atlas

READERS = {
    "nii": read_atlas,
    "tsv": read_pattern_table,
    "mat": read_trials,
    "png": lambda path: read_grey(path, longest=256),
    "vec": lambda path: list(stream_vectors(open_vectors(path), rows=100)),
}
READERS["bin"] = READERS["txt"] = READERS["vec"]
held = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + 400_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 15,) * 2)
messages = {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        READERS[path.name.split(".")[1]](path)
    except InputError as error:
        messages[path.name] = str(error)
print(json.dumps(messages))
"""


def endless(start, piece):
    return gzip.compress(start) + gzip.compress(piece * (2**23 // len(piece))) * 1000


def nifti(shape):
    header = nib.Nifti2Header()
    header.set_data_shape(shape)
    header.set_sform(np.eye(4))
    return header.binaryblock + bytes(4)


def png(side):
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0), b"IDAT")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def mat():
    variable = zlib.compress(bytes(2**23))
    return bytes(124) + b"\0\1IM" + (struct.pack("<II", 15, len(variable)) + variable) * 1000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_petabyte_headers_and_endless_gzips_are_refused_under_a_cap(tmp_path):
    files = {
        "petabyte.nii": (nifti((2**16,) * 3), "The limits are"),
        "petabyte.nii.gz": (endless(nifti((2**16,) * 3), b"\0"), "The limits are"),
        "hollow.nii.gz": (gzip.compress(nifti((512,) * 3)), "cannot hold"),
        "petabyte.png": (png(2**25), "limit of 80,000,000 pixels"),
        "petabyte.bin": (b"1000000000000 250\n", "past the limits"),
        "endless.tsv.gz": (endless(b"stimulus\tv\n", b"a\t1\n"), "MiB of text"),
        "endless.mat": (mat(), "expands to far more"),
        "word.bin.gz": (endless(b"9 300\n", b"a"), "a word never ends"),
        "vectors.vec.gz": (endless(b"9 2\n", b"a 1 2\n"), "past the limits"),
        "blank.txt.gz": (endless(b"a 1 2\n", b"\n"), "past the limits"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    done = subprocess.run([sys.executable, "-c", CAPPED, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    messages = json.loads(done.stdout)
    for name, (_, cause) in files.items():
        assert name in messages[name] and cause in messages[name]
