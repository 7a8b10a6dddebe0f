"""Files in the documented layout of Mitchell's `data-science-P*.mat`. No original was at hand."""

import numpy as np
from scipy.io import savemat


def write_mitchell(path, response, words, ijk, *, categories=None, shape=(51, 61, 23), seed=0):
    """`response` is (run, stimulus, voxel) and `ijk` 1-based. Each epoch's trials are shuffled."""
    rng = np.random.default_rng(seed)
    trials = [(run, word) for run in range(len(response)) for word in rng.permutation(len(words))]
    fields = ["cond", "cond_number", "word", "word_number", "epoch"]
    info = np.empty((1, len(trials)), dtype=[(name, object) for name in fields])
    data = np.empty((len(trials), 1), dtype=object)
    for n, (run, word) in enumerate(trials):
        category = categories[word] if categories else f"category{word // 5}"
        info[0, n] = (category, word // 5 + 2.0, str(words[word]), word % 5 + 1.0, run + 1.0)
        data[n, 0] = np.asarray(response[run][word], dtype=float)[None]
    meta = {
        "study": "science",
        "ntrials": float(len(trials)),
        "nvoxels": float(len(ijk)),
        **dict(zip(("dimx", "dimy", "dimz"), map(float, shape), strict=True)),
        "colToCoord": np.asarray(ijk, dtype=np.uint8),
    }
    savemat(path, {"meta": meta, "info": info, "data": data}, do_compression=True)
    return path
