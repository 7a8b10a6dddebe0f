import numpy as np
import pytest

TOPICS = {
    "animal": ["bear", "cat", "dog", "horse"],
    "tool": ["chisel", "hammer", "pliers", "saw"],
    "food": ["carrot", "celery", "corn", "tomato"],
}


@pytest.fixture(scope="session")
def sentences():
    """Simulated text in which each line keeps to one topic."""
    rng = np.random.default_rng(0)
    pools = [[name, *words, *(f"{name}{n}" for n in range(15))] for name, words in TOPICS.items()]
    return [rng.choice(pools[n % 3], 12).tolist() for n in range(3000)]


@pytest.fixture
def steps(tmp_path, sentences):
    """A small simulated study, up to its constraints."""
    (tmp_path / "text.txt").write_text("".join(" ".join(line) + "\n" for line in sentences))
    rows = [(word, name) for name, words in TOPICS.items() for word in words]
    lines = (f"{word}\t{name}s\t{name}\n" for word, name in rows)
    (tmp_path / "categories.tsv").write_text("stimulus\tcategory\tlabel_word\n" + "".join(lines))
    rng = np.random.default_rng(1)
    for subject in ("01", "02", "03"):
        table = ["\t".join(["stimulus", *(f"v{n}" for n in range(30))])]
        table += ["\t".join([word, *map(str, rng.normal(size=30).round(3))]) for word, _ in rows]
        (tmp_path / f"sub-{subject}_patterns.tsv").write_text("\n".join(table))
    return {
        "corpus": {"job": "read.corpus", "files": str(tmp_path / "text.txt")},
        "patterns": {"job": "read.patterns", "files": str(tmp_path / "sub-*.tsv")},
        "constraints": {
            "job": "constraints",
            "patterns": "@patterns",
            "categories": str(tmp_path / "categories.tsv"),
        },
    }
