"""examples/ruan2016.toml, on simulated files laid out as the originals are said to be."""

import itertools
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from scipy.spatial.distance import pdist

from patterns.mitchell_files import write_mitchell

EXAMPLE = Path(__file__).parents[2] / "examples" / "ruan2016.toml"
NOT_IN_IMAGENET = ("arm", "eye", "saw")


def write_pictures(folder, nouns, rng):
    """Gives each noun's drawing as a vector: one of four textures, on a black border."""
    (folder / "drawings").mkdir()
    kinds = rng.integers(4, size=len(nouns))
    textures = rng.integers(40, 255, size=(4, 8, 8)).repeat(4, 1).repeat(4, 2)
    for noun, kind in zip(nouns, kinds, strict=True):
        drawing = np.pad(textures[kind] - rng.integers(30, size=(32, 32)), 9).astype(np.uint8)
        Image.fromarray(drawing).save(folder / "drawings" / f"{noun}.jpg", quality=95)
        if noun not in NOT_IN_IMAGENET:
            (folder / "imagenet" / noun).mkdir(parents=True)
            photo = rng.integers(255, size=(48, 48, 3), dtype=np.uint8)
            Image.fromarray(photo).save(folder / "imagenet" / noun / "n01_1.JPEG")
    return np.eye(4)[kinds]


def write_corpus(folder, nouns, category, rng):
    """A MediaWiki dump in which each page is about one category."""
    pages = []
    for number in range(600):
        topic = number % 12
        words = [*nouns[category == topic], *(f"topic{'x' * topic}{c}" for c in "abcde")]
        pages.append(
            f"<page><title>Page {number}</title><ns>0</ns><id>{number}</id><revision>"
            f"<text>{' '.join(rng.choice(words, 150))}</text></revision></page>"
        )
    root = '<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.3/">'
    with zipfile.ZipFile(folder / "enwik9.zip", "w") as archive:
        archive.writestr("enwik9", f"{root}{''.join(pages)}</mediawiki>")


def test_the_example_gives_tables_1_to_4(run, shared, tmp_path):
    rng, data, folder = np.random.default_rng(0), shared / "data", tmp_path / "ruan2016"
    folder.mkdir()
    shutil.copy(data / "aal" / "aal.nii.gz", folder)
    shutil.copy(data / "aal" / "labels.tsv", folder / "aal.tsv")
    stimuli = pd.read_csv(data / "mitchell2008" / "stimuli.tsv", sep="\t")
    nouns, category = stimuli["stimulus"].to_numpy(), pd.factorize(stimuli["category"])[0]
    looks, meaning = write_pictures(folder, nouns, rng), np.eye(12)[category]
    write_corpus(folder, nouns, category, rng)
    raters = rng.uniform(0, 6, (1770, 15)) + 4 * (pdist(meaning) == 0)[:, None]
    pairs = pd.DataFrame(itertools.combinations(nouns, 2), columns=["word1", "word2"])
    pairs.join(pd.DataFrame(raters).add_prefix("rater")).to_csv(
        folder / "ratings.tsv", sep="\t", index=False
    )

    brain = []
    for subject in "P1", "P2":
        path = data / "mitchell2008" / "geometry" / f"sub-{subject}_voxels.tsv.gz"
        voxels = pd.read_csv(path, sep="\t")[::8]
        response = rng.normal(size=(6, 60, len(voxels)))
        for names, code, gain in ("Calc|Occip|Lingual|Cuneus", looks, 1.5), ("Temp", meaning, 0.5):
            inside = voxels["aal"].str.match(names).to_numpy()
            response[..., inside] += gain * code @ rng.normal(size=(code.shape[1], inside.sum()))
        write_mitchell(folder / f"data-science-{subject}.mat", response, nouns, voxels[list("ijk")])
        z = stats.zscore(response, axis=1)
        stability = sum((a * b).mean(axis=0) for a, b in itertools.combinations(z, 2))
        best = response.mean(axis=0)[:, np.argsort(stability)[-500:]]
        brain.append(pdist(stats.zscore(best), "correlation"))

    ws = run(shutil.copy(EXAMPLE, tmp_path), "bovw.words=20", "skipgram.sample=0")

    table2 = ws.table("table2").query("region == 'all'").groupby("lies_in")["share"].mean()
    assert table2.idxmax() == "occipital"
    assert table2.sum() == pytest.approx(1)
    table3 = ws.table("tables1and3").set_index(["region", "model"])
    assert table3["n_stimuli"].tolist() == [57] * 15
    assert table3.loc["occipital", "rho"].idxmax() == "gabor"
    assert table3.loc["temporal", "rho"].idxmax() == "skipgram"
    table4 = ws.table("table4").set_index("region")
    trimmed = np.sort(raters)[:, 1:-1].mean(axis=1)
    expected = stats.spearmanr(np.mean(brain, axis=0), -trimmed).statistic
    assert table4.loc["all", ["n_stimuli", "rho"]].tolist() == pytest.approx(
        [60, expected], abs=1e-4
    )
    for step in "defaults", "beyond_vision":
        p = ws.table(step).set_index(["region", "model"])["p_fwe"]
        assert p["temporal", "skipgram"] < 0.001
        assert p["frontal"].min() > 0.05
