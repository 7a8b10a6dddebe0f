"""Property tests draw the same examples whatever ran before them."""

from importlib import import_module

from hypothesis import given, settings
from hypothesis import strategies as st


def test_examples_do_not_depend_on_what_is_imported(tmp_path, monkeypatch):
    drawn = []

    @settings(max_examples=200)
    @given(st.text())
    def draw(text):
        drawn[-1].append(text)

    (tmp_path / "constants.py").write_text(f"WORDS = {[f'word{n}' for n in range(500)]}")
    monkeypatch.syspath_prepend(tmp_path)
    for _ in range(2):
        drawn.append([])
        draw()
        import_module("constants")
    assert drawn[0] == drawn[1]
