import bz2
import gzip
import io
import lzma
import pickle
import re
import unicodedata
import zipfile
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxlex import Workspace
from voxlex.problems import InputError, InputWarning, UnreadableError
from voxlex_jobs.corpus import sources, tokeniser
from voxlex_jobs.corpus.reading import read_corpus
from voxlex_jobs.corpus.sources import read_blocks
from voxlex_jobs.inputs import files

TEXT = "the cat sat\nthe café dog sat\nthe end\n"
LINES = [line.split() for line in TEXT.splitlines()]


def lines_of(blocks, **options):
    with read_corpus(blocks, **{"min_count": 1} | options) as corpus:
        words = [*corpus.words, "\n"]
        text = " ".join(words[token] for chunk in corpus.chunks() for token in chunk)
        lines = [line.strip(" ").split(" ") for line in text.split("\n")[:-1]]
        counts = Counter(word for line in lines for word in line)
        expected = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
        assert list(zip(corpus.words, corpus.counts, strict=True)) == expected
    return lines


def read(tmp_path, name, data, **options):
    (tmp_path / name).write_bytes(data)
    return lines_of([read_blocks(tmp_path / name)], **options)


def zipped(data, names=("text8",)):
    with zipfile.ZipFile(memory := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data)
    return memory.getvalue()


PACKERS = {"a.gz": gzip.compress, "a.BZ2": bz2.compress, "a.xz": lzma.compress, "a.zip": zipped}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.rstrip(),
        "\n \n" + TEXT.replace("\n", " \n\n").replace(" ", "\t\xa0"),
        unicodedata.normalize("NFD", TEXT.upper()),
        "“The cat”—sat.\nThe (café), 'dog' -sat-…\nThe END! 👩\u200d💻 ❤\ufe0f",
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    assert read(tmp_path, "a.txt", text.encode()) == LINES


@pytest.mark.parametrize("name", PACKERS)
def test_compressed_files_whole_and_cut(tmp_path, name):
    packed = PACKERS[name](TEXT.encode())
    assert read(tmp_path, name, packed) == LINES
    with pytest.raises(UnreadableError, match="truncated or damaged"):
        read(tmp_path, name, packed[:-12])


@pytest.mark.parametrize("name", PACKERS)
def test_a_file_that_expands_without_end_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "SMALL_BYTES", 1000)
    with pytest.raises(InputError, match="expands to more than 200 times"):
        read(tmp_path, name, PACKERS[name](b"a b " * 500_000))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", TEXT.encode("latin-1"), "line 2: this is not UTF-8"),
        ("a.txt", TEXT.encode("utf-16"), "line 1: this is not UTF-8"),
        ("a.txt", gzip.compress(b"a b"), "must end in .gz"),
        ("a.txt", pickle.dumps(LINES), "pickle"),
        ("a.txt", b"", "empty"),
        ("a.txt", b"... \n", "Fewer than two words"),
        ("a.txt", b"a\n" + b"x" * 3_000_000, "line 2: 1 MiB of text has no space"),
        ("a.zip", zipped(b"a b", "xy"), "must hold one file"),
        # Found by fuzzing: a member with no name, and damage inside the deflated data.
        ("a.zip", zipped(b"a b").replace(b"text8PK", b"\0ext8PK"), "damaged"),
        ("a.zip", zipped(b"a b").replace(b"text8K", b"text8\xff", 1), "damaged"),
        ("a.xml", b"<mediawiki><page/></mediawiki>", "not a sound MediaWiki dump"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, name, data, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, data, threads=2)


def test_what_counts_as_one_word(tmp_path):
    text = "Don’t re-use new_york 1st हिन्दी <UNK> a.b".encode()
    words = ["don't", "re-use", "new_york", "1st", "हिन्दी", "unk", "a", "b"]
    assert read(tmp_path, "a.txt", text) == [words]
    assert read(tmp_path, "a.txt", text, split="spaces") == [text.decode().split()]
    with pytest.warns(InputWarning, match="1 words of more than 200 bytes"):
        assert read(tmp_path, "a.txt", b"a " + b"x" * 201 + b" b") == [["a", "b"]]


def test_distinct_words_are_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(tokeniser, "MAX_DISTINCT_WORDS", 5)
    with pytest.raises(InputError, match="more than 5 distinct words"):
        read(tmp_path, "a.txt", TEXT.encode())


def by_regex(text, min_count):
    text = text.replace("’", "'").replace("—", " ")
    lines = [
        re.findall(r"[^\W_]+(?:['_-][^\W_]+)*", line.lower()) for line in re.split("[\r\n]", text)
    ]
    counts = Counter(word for line in lines for word in line)
    return [kept for line in lines if (kept := [w for w in line if counts[w] >= min_count])]


@given(
    st.lists(st.text("abAé語1'’-_.— \t\r\n", max_size=300), min_size=1, max_size=4),
    st.integers(1, 3),
    st.integers(1, 4),
)
def test_any_blocks_files_and_threads_give_what_a_regex_does(texts, min_count, threads):
    texts = [text + " x y x y x y" for text in texts]
    blocks = [re.findall(rb"[^ \n]*[ \n]", text.encode() + b"\n") for text in texts]
    found = lines_of(blocks, min_count=min_count, threads=threads)
    assert found == by_regex("\n".join(texts), min_count)


def test_one_long_line_is_cut_between_words_and_the_table_grows(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 1001)
    words = [f"é{n * n % 9973}" for n in range(20_000)]
    assert read(tmp_path, "text8", " ".join(words).encode(), threads=3) == [words]


def dump(*pages):
    start = '<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.3/"><siteinfo></siteinfo>'
    page = "<page><title>{}</title>{}<id>1</id><revision><text>{}</text></revision></page>"
    return (start + "".join(page.format(*fields) for fields in pages) + "</mediawiki>").encode()


def test_a_mediawiki_dump_gives_its_articles(tmp_path):
    xml = dump(
        ("Cat", "", "The '''[[Felis|cat]]''' {{cite|x}}sat&lt;ref&gt;note&lt;/ref&gt;."),
        ("Talk:Cat", "", "chatter"),
        ("Kitty", "", "#REDIRECT [[Cat]]"),
        ("Diskussion:Hund", "<ns>1</ns>", "chatter"),
        ("Dog: a life", "<ns>0</ns>", "== The café dog sat =="),
        ("End", "", "The end"),
    )
    assert read(tmp_path, "wiki.xml.bz2", bz2.compress(xml)) == LINES
    with pytest.warns(InputWarning, match="ends inside a page"):
        assert read(tmp_path, "enwik9", xml[:-40]) == LINES[:2]
    with pytest.raises(InputError, match="mismatched tag"):
        read(tmp_path, "wiki.xml", xml.replace(b"end</text>", b"end</txet>"))


def test_an_endless_page_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_PAGE_BYTES", 50_000)
    with pytest.raises(InputError, match="has a page of more than"):
        read(tmp_path, "wiki.xml", dump(("A", "", "word " * 30_000)))


def test_version_1_of_the_job(run, tmp_path, monkeypatch):
    monkeypatch.setattr("voxlex_jobs.corpus.job.CHUNK", 3)
    (tmp_path / "a.txt").write_text(TEXT, encoding="utf-8")
    workspace = run({"c": {"job": "read.corpus", "files": str(tmp_path / "a.txt"), "min_count": 2}})
    assert workspace.results("c").one().manifest["version"] == 1
    assert workspace.open("c")["token"].to_numpy().tolist() == [0, 1, -1, 0, 1, -1, 0, -1]
    assert workspace.table("c").to_dict("list") == {"word": ["the", "sat"], "count": [3, 2]}
    assert workspace.metrics("c")["tokens"].item() == 9
    workspace.export("c", tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text() == "the sat \nthe sat \nthe \n"


@pytest.mark.parametrize(("allowed", "used"), [(1, 1), (3, 3), (6, 4)])
def test_the_job_keeps_to_the_threads_of_the_run(tmp_path, monkeypatch, allowed, used):
    lexicons = []

    def counted(split):
        lexicons.append(tokeniser.Lexicon(split))
        return lexicons[-1]

    monkeypatch.setattr("voxlex_jobs.corpus.reading.Lexicon", counted)
    (tmp_path / "a.txt").write_text(TEXT, encoding="utf-8")
    steps = {"c": {"job": "read.corpus", "files": str(tmp_path / "a.txt"), "min_count": 2}}
    Workspace(tmp_path / "workspace").run({"steps": steps}, threads=allowed, progress=False)
    assert len(lexicons) == used
