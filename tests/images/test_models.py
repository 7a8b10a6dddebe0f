import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.signal import fftconvolve
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import MiniBatchKMeans

from voxlex import Workspace
from voxlex.clusters.local import local_client
from voxlex.problems import InputError, UnreadableError, collect_notes
from voxlex_jobs.images import pictures
from voxlex_jobs.images.gabor import gabor_features
from voxlex_jobs.images.jobs import Bovw, Gabor
from voxlex_jobs.images.pictures import find_pictures, read_grey, read_thumbnail
from voxlex_jobs.images.sift import dense_sift, grid_points
from voxlex_jobs.images.words import learn_vocabulary, nearest_word, positive_pmi, word_histograms


def texture(seed, shape=(64, 64)):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2)
    return np.clip(128 + 45 * noise / noise.std(), 0, 255).astype(np.uint8)


def save(folder, images):
    for name, values in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(folder / name)
    return str(folder)


def gabor_by_the_formula(image):
    y, x = np.mgrid[-19:20, -19:20]
    features = []
    for u, v in np.ndindex(5, 8):
        f, angle = 0.25 / np.sqrt(2) ** u, v * np.pi / 8
        along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        g = np.exp(-(f**2) * (along**2 + across**2) / 2 + 2j * np.pi * f * along)
        magnitude = np.abs(fftconvolve(image.astype(float), f**2 / (2 * np.pi) * g, "same"))
        features.append((magnitude - magnitude.mean()) / magnitude.std())
    return np.ravel(features)


def test_gabor_features_follow_the_formula():
    images = np.array([texture(seed) for seed in range(9)])
    expected = [gabor_by_the_formula(image) for image in images]
    np.testing.assert_allclose(gabor_features(images), expected, atol=2e-4)


def test_gabor_is_pinned_to_the_svd_of_each_stimulus_mean(run, tmp_path):
    assert Gabor.version == 1
    names = ["01.png", "1/a.png", "1/more/b.bmp", "NA.tif"]
    folder = save(tmp_path / "images", {name: texture(n) for n, name in enumerate(names)})
    found = run({"g": {"job": "gabor", "images": folder}}).open("g").features
    a, b, c, d = (gabor_by_the_formula(texture(n)) for n in range(4))
    u, s, _ = np.linalg.svd([a, (b + c) / 2, d], full_matrices=False)
    assert found.stimulus.values.tolist() == ["01", "1", "NA"]
    np.testing.assert_allclose(np.abs(found), np.abs(u * s), atol=0.02)
    np.testing.assert_allclose(pdist(found, "cosine"), pdist(u * s, "cosine"), atol=1e-5)


def test_trimming_discards_position(tmp_path):
    frames = np.zeros((2, 100, 120), dtype=np.uint8)
    frames[0, :64, 3:67] = frames[1, 30:94, 50:114] = inside = texture(0).clip(20)
    save(tmp_path, {"a.png": frames[0], "b.png": frames[1]})
    for name in ("a.png", "b.png"):
        np.testing.assert_array_equal(read_thumbnail(tmp_path / name, side=64, trim=True), inside)


@pytest.mark.parametrize("cell", [4, 8])
def test_dense_sift_agrees_with_opencv(cell):
    cv2 = pytest.importorskip("cv2")
    image = texture(0, (61, 81))
    # OpenCV's cells are 1.5 times a keypoint's size.
    points = [
        cv2.KeyPoint(float(x), float(y), cell / 1.5, 0)
        for y in grid_points(61, 4)
        for x in grid_points(81, 4)
    ]
    theirs = cv2.SIFT_create().compute(image, points)[1]
    ours = dense_sift(image, cell=cell).reshape(-1, 128)
    cosines = np.vecdot(ours, theirs) / np.linalg.norm(theirs, axis=1)
    assert cosines.min() > 0.99


def test_the_vocabulary_is_as_good_as_scikit_learns():
    descriptors = dense_sift(texture(0, (256, 256))).reshape(-1, 128)
    ours = learn_vocabulary(descriptors, 51)
    distances = cdist(descriptors, ours, "sqeuclidean")
    chosen = distances[np.arange(len(descriptors)), nearest_word(descriptors, ours)]
    np.testing.assert_allclose(chosen, distances.min(axis=1), atol=1e-5)
    assert chosen.sum() < 1.02 * MiniBatchKMeans(50, random_state=0).fit(descriptors).inertia_


def test_words_are_counted_in_eight_regions():
    descriptors = np.zeros((6, 4, 2), dtype=np.float32)
    descriptors[0, 3] = descriptors[3, 0] = descriptors[5, 0] = 1
    counts = word_histograms(descriptors, np.float32([[0, 0], [1, 1]]), shape=(24, 16), step=4)
    np.testing.assert_allclose(24 * counts[:, 1], [3, 0, 1, 2, 0, 1, 1, 1])
    np.testing.assert_allclose(24 * counts.sum(axis=1), [24, 6, 6, 6, 6, 8, 8, 8])


def test_positive_pmi():
    found = positive_pmi(np.array([[3.0, 1, 0], [1, 3, 0]]))
    np.testing.assert_allclose(found, [[np.log(1.5), 0, 0], [0, np.log(1.5), 0]])


def test_bovw_is_pinned_and_the_same_on_any_number_of_threads(run, tmp_path):
    assert Bovw.version == 1
    y, x = np.mgrid[:40, :48]
    images = {
        f"{name}/{n}.png": (texture(n, x.shape) // 8 + 100 + 90 * np.sin(wave / 3 + n)).astype("u1")
        for name, wave in {"across": y, "down": x, "down too": x + 1}.items()
        for n in range(18)
    }
    steps = {"b": {"job": "bovw", "images": save(tmp_path / "images", images), "words": 12}}
    features = run(steps).open("b").features.values
    assert features.shape == (3, 96) and features.min() == 0
    np.testing.assert_allclose(pdist(features, "cosine"), [1, 1, 0], atol=0.02)
    assert features.sum() == pytest.approx(79.1, rel=0.02)
    other = Workspace(tmp_path / "other")
    with local_client(threads=1) as client:
        other.run({"steps": steps}, client=client, progress=False)
    np.testing.assert_array_equal(other.open("b").features, features)


def test_pictures_are_read_as_a_viewer_shows_them(tmp_path):
    grey = texture(0, (20, 30))
    Image.fromarray(grey).convert("RGB").save(tmp_path / "colour.png")
    Image.fromarray(grey).convert("P").save(tmp_path / "palette.gif")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(grey)).save(tmp_path / "turned.png", exif=exif)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_grey(path, longest=30), grey, path.name)
    Image.fromarray(np.dstack([grey, 0 * grey])).save(tmp_path / "clear.png")
    assert (read_grey(tmp_path / "clear.png", longest=15) == np.full((10, 15), 128)).all()


def test_clutter_is_skipped_and_clashes_are_refused(tmp_path):
    save(tmp_path, {name: texture(0) for name in ("a.PNG", "b.c.jpg", "._a.png")})
    (tmp_path / "Thumbs.db").touch()
    (tmp_path / "notes.txt").touch()
    with collect_notes() as notes:
        assert list(find_pictures(tmp_path)) == ["a", "b.c"]
        assert notes[0][1].endswith(": notes.txt.")
        save(tmp_path, {"a.jpg": texture(0)})
        with pytest.raises(InputError, match="several pictures or folders for a"):
            find_pictures(tmp_path)


def test_bad_pictures_are_refused(tmp_path):
    path = tmp_path / "a.png"
    save(tmp_path, {"a.png": texture(0)})
    whole = path.read_bytes()
    for content in (whole[:200], b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"):
        path.write_bytes(content)
        with pytest.raises(UnreadableError, match=r"a\.png is truncated or damaged"):
            read_grey(path, longest=64)
    path.write_bytes(b"P5 100000 100000 255\n")
    with pytest.raises(InputError, match=f"{pictures.MAX_PIXELS:,} pixels"):
        read_grey(path, longest=64)


def test_the_objects92_study_runs_unchanged(run, shared):
    table = run(shared / "studies/objects92.toml").table("rsa").set_index(["region", "model"])
    expected = pd.read_csv(
        shared / "studies/expected/objects92_rsa.tsv", sep="\t", index_col=[0, 1]
    )
    columns = ["rho", "rho_subjects", "ceiling_low", "ceiling_high"]
    np.testing.assert_allclose(table.loc[expected.index, columns], expected[columns], atol=1e-4)
    models = [("EVC", "gabor"), ("IT", "gabor"), ("EVC", "bovw"), ("IT", "bovw")]
    # The figures in docs/image-models.md.
    np.testing.assert_allclose(table.rho[models], [0.19, 0.23, 0.49, 0.34], atol=0.02)


def test_a_glob_chooses_among_pictures_and_subfolders(run, tmp_path):
    names = ("a.png", "b.png", "c/1.png", "c/2.png", "x.png")
    folder = save(tmp_path / "pictures", {name: texture(n) for n, name in enumerate(names)})
    given = {"folder": folder, "glob": f"{folder}/[abc]*"}
    workspace = run({name: {"job": "gabor", "images": images} for name, images in given.items()})
    whole, part = (workspace.open(name)["features"] for name in given)
    assert part.stimulus.values.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(pdist(part), pdist(whole[:3]), rtol=1e-4)
    assert workspace.reproduce("glob")[0].identical
