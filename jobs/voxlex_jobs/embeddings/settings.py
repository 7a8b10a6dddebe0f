"""Skip-gram's settings, shared by the `swe` job and the plain function."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

#: The β that Ruan et al. found best for the whole brain, on 130M tokens.
PAPER_BETA = 2.8


class Settings(BaseModel):
    """The defaults are those of Ruan et al. (2016)."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    dimensions: int = Field(200, ge=1, le=10_000)
    """The length of each word's vector."""
    window: int = Field(8, ge=1, le=1_000)
    """The most words on each side that count as context."""
    negative: int = Field(8, ge=0, le=1_000)
    """Noise words for negative sampling. 0 turns it off."""
    hierarchical: bool = False
    """Train by hierarchical softmax, as well as by negative sampling unless `negative` is 0."""
    learning_rate: float = Field(0.05, gt=0, le=1)
    """The first learning rate, which falls evenly to almost nothing."""
    sample: float = Field(1e-4, ge=0, lt=1)
    """Words more frequent than about this are skipped at random. 0 keeps them all."""
    epochs: int = Field(1, ge=1, le=10_000)
    """Passes over the corpus."""
    rule: Literal["occurrence", "even"] = "occurrence"
    """When the penalty moves a word. `"occurrence"`, the paper's rule, is each time the word is
    trained, so β's effect grows with its frequency, the corpus and the number of constraints.
    `"even"` is 200 times for every word, by the mean of its constraints."""
    margin: float = Field(0, ge=0, le=2)
    """How much larger the one cosine must be than the other before the penalty stops."""
    threads: int = Field(1, ge=1, le=256)
    """Threads that train one model together. Only one thread is reproducible."""

    @model_validator(mode="after")
    def _has_an_objective(self) -> Self:
        if not (self.negative or self.hierarchical):
            raise ValueError("with negative = 0 nothing is trained: set hierarchical = true")
        return self
