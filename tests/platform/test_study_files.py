"""A study file as people type it gives its result, or one message with the remedy."""

import json
import tomllib
from contextlib import suppress

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voxlex import InputError, Workspace

GOOD = """\
[steps.read]
job = "toy.read"
files = "data/*.txt"

[steps.mean]
job = "toy.mean"
numbers = "@read"
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"toy.read"', '"toy.raed"', "Did you mean 'toy.read'"),
        ("files =", "fles =", "no parameter 'fles'. Did you mean 'files'"),
        ('"@read"', '"@raed"', "no step 'raed'. Did you mean 'read'"),
        ('"@read"', '"read"', 'as in "@NAME". Did you mean "@read"?'),
        ('"@read"', '"@mean"', "cycle: mean → mean"),
        ('numbers = "@read"', "", "'numbers' is missing"),
        ("data/*", "date/*", "nothing is at"),
        ("data/*.txt", "data", "FOLDER/*"),
        ('"data/*.txt"', "“data/*.txt”", "line 3"),
        ("files = ", "files =\xa0", r"in 'files =\xa0"),
        ("[steps.read]", "```toml\n[steps.read]", "in '```toml'"),
        ('"toy.read"', '"TOY.READ"', "Did you mean 'toy.read'"),
        pytest.param('"@read"', "9" * 5000, "not valid TOML", id="a number of 5,000 digits"),
        ("[steps.read]", "[read]", "write [steps.read]"),
        ('job = "toy.read"', "", 'needs job = "NAME"'),
        ('"@read"', '"@read"\nlabel = 3', "`label` should be a valid string, but is 3"),
        ('"@read"', '"@read"\nexclude = ["2"]', "no subject 2. Did you mean '02'"),
        ('"@read"', '"@read"\nexclude = ["01", "02", "03"]', "leaves no subject"),
        ('"@read"', '"@read"\nsweep = { label = "a" }', "write sweep ="),
        ('"@read"', '"@read"\n[steps.again]\njob = "toy.mean"\nnumbers = "@mean"', "gives means"),
    ],
)
def test_a_mistake_gets_one_message(cli, toy, tmp_path, old, new, message):
    study = tmp_path / "study.toml"
    study.write_text(GOOD.replace(old, new), encoding="utf-8")
    said = cli("run", study, status=1)
    assert message in said
    assert len(said.splitlines()) == 1
    assert not (tmp_path / "workspace").exists()


def test_a_file_saved_on_windows_is_the_same_study(run, toy, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(GOOD)
    run(study)
    windows = GOOD.replace('"data/*.txt"', r"'data\*.txt'").replace("\n", "\r\n")
    study.write_bytes(windows.encode("utf-8-sig"))
    assert run(study).last.computed == 0
    study.write_bytes(GOOD.replace("\n", "\r").encode())
    assert run(study).last.computed == 0


def test_set_takes_toml_or_bare_text(cli, run, toy, tmp_path):
    assert run(toy, "mean.label=a=b c", "scaled.factor=1e0").table("mean").label[0] == "a=b c"
    with pytest.raises(InputError, match="Did you mean 'minus'"):
        run(toy, "scaled.sign=minsu")
    with pytest.raises(InputError, match="Did you mean 'scaled'"):
        run(toy, "scald.factor=1")
    with pytest.raises(InputError, match="finite"):
        run(toy, "scaled.factor=nan")


def test_sweeps_past_the_limit_are_refused(run, toy):
    toy["scaled"]["sweep"] = {"factor": list(range(200)), "pause": list(range(200))}
    with pytest.raises(InputError, match="10,000 settings"):
        run(toy)


def test_two_branches_of_a_sweep_meet_at_the_same_value(run, toy):
    toy["scaled"]["sweep"] = {"factor": [1, 3]}
    toy["again"] = {"job": "toy.scale", "numbers": "@scaled", "sweep": {"factor": [1, 10]}}
    toy["mean"]["numbers"] = "@again"
    table = run(toy).table("mean")
    expected = table["scaled.factor"] * table["again.factor"] * 130 / 3
    assert len(table) == 4
    assert table["mean"].tolist() == pytest.approx(expected.tolist())


WORDS = st.sampled_from(
    ["job", "toy.read", "toy.scale", "files", "numbers", "sweep", "exclude", "a", "@a", "@b", "\0"]
)
VALUES = st.recursive(
    WORDS | st.integers() | st.floats() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=5,
)
STEPS = st.builds(
    lambda job, rest: {"job": job} | rest,
    st.sampled_from(["toy.read", "toy.scale", "toy.mean"]),
    st.dictionaries(WORDS, VALUES, max_size=3),
)


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from("ab"), STEPS | VALUES))
def test_no_study_ends_in_a_traceback(tmp_path_factory, steps):
    with suppress(InputError):
        found = Workspace(tmp_path_factory.getbasetemp() / "none").check({"steps": steps})
        assert found.problems


def test_the_schema_accepts_real_studies_and_catches_a_typo(cli, shared):
    schema = json.loads(cli("schema"))
    jsonschema.Draft202012Validator.check_schema(schema)
    for file in (shared / "studies").glob("*.toml"):
        jsonschema.validate(tomllib.loads(file.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(tomllib.loads(GOOD + "lable = 'x'"), schema)


def test_true_is_not_the_number_one(toy, tmp_path):
    ws = Workspace(tmp_path / "workspace")
    with pytest.raises(InputError, match="`factor` should be a number, but is true"):
        ws.run({"steps": toy}, overrides="scaled.factor=true")
