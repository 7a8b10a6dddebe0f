"""Contrasts as people write them: `face - house`, `(face + cat)/2 - house`, `2*01 - 02 - 03`.

    sum    = [sign] term {sign term}
    term   = [number ["/" number] "*"] atom [("*" | "/") number]
    atom   = "(" sum ")" | label

Labels may hold spaces, hyphens and digits, so the run's own are tried first, the longest first.
Any label may be put in quotation marks or backticks. Nothing is evaluated as code.
"""

import math
import re
from collections.abc import Sequence

from voxlex.problems import InputError
from voxlex_jobs.inputs.labels import match_labels

MAX_DEPTH = 20
_NUMBER = r"((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
_BEFORE = re.compile(rf"\s*{_NUMBER}\s*(?:/\s*{_NUMBER}\s*)?\*")
_AFTER = re.compile(rf"\s*([*/])\s*{_NUMBER}")
_SIGN = re.compile(r"\s*([-+−–])")
_OPEN, _CLOSE, _END = re.compile(r"\s*\("), re.compile(r"\s*\)"), re.compile(r"\s*\Z")
_QUOTED = re.compile(r"""\s*(["'`])(.+?)\1""")
_WORDS = re.compile(r"\s*([^-+−–*/()\s][^-+−–*/()]*)")


def contrast_weights(expression: str, conditions: Sequence[str] = ()) -> dict[str, float]:
    """The weight of each label in `expression`, spelled as in `conditions` where it is there."""
    parser = _Parser(expression, conditions)
    terms = parser.sum(depth=0)
    parser.expect(_END, "+ or -")
    found = match_labels([label for label, _ in terms], conditions)
    weights: dict[str, float] = {}
    for (label, weight), position in zip(terms, found, strict=True):
        name = conditions[position] if position >= 0 else label
        weights[name] = weights.get(name, 0.0) + weight
    if not all(abs(weight) < 1e12 for weight in weights.values()) or not any(weights.values()):
        raise InputError(
            f"The contrast {expression!r} has weights that cancel out or are not finite. Fix them.",
            topic="contrast",
        )
    return {name: weight for name, weight in weights.items() if weight}


class _Parser:
    def __init__(self, text: str, conditions: Sequence[str]) -> None:
        self.text, self.at = text, 0
        longest_first = "|".join(map(re.escape, sorted(conditions, key=len, reverse=True)))
        self.known = re.compile(rf"\s*({longest_first or '(?!)'})(?=\s*([-+−–*/)]|\Z))", re.I)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.at):
            self.at = match.end()
        return match

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        raise InputError(
            f"The contrast {self.text[:200]!r} needs {what} at character {self.at + 1}. Write it "
            'like "face - house" or "(face + cat)/2 - house", with odd labels in `backticks`.',
            topic="contrast",
        )

    def sum(self, depth: int) -> list[tuple[str, float]]:
        terms: list[tuple[str, float]] = []
        while (sign := self.take(_SIGN)) or not terms:
            factor = -1.0 if sign and sign[1] != "+" else 1.0
            if before := self.take(_BEFORE):
                factor *= float(before[1]) * _reciprocal(before[2] or "1")
            atom = self.atom(depth)
            if after := self.take(_AFTER):
                factor *= float(after[2]) if after[1] == "*" else _reciprocal(after[2])
            terms += [(label, factor * weight) for label, weight in atom]
        return terms

    def atom(self, depth: int) -> list[tuple[str, float]]:
        if label := self.take(self.known):
            return [(label[1], 1.0)]
        if label := self.take(_QUOTED):
            return [(label[2], 1.0)]
        if depth < MAX_DEPTH and self.take(_OPEN):
            inner = self.sum(depth + 1)
            self.expect(_CLOSE, "a closing bracket")
            return inner
        return [(self.expect(_WORDS, "a condition")[1].strip(), 1.0)]


def _reciprocal(number: str) -> float:
    return 1 / float(number) if float(number) else math.inf
