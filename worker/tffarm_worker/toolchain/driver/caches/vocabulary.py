"""What a precompiled header holds and what could alter it, as the preprocessor itself reports."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

VOCABULARY_FILE = "vocabulary.json"
"""It lies beside each precompiled header. It is empty, and alone, if the headers do not compile by themselves."""


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """The headers and macros that a precompiled header depends on. Headers are named as an #include spells them."""

    held: list[str]
    """The headers whose inclusion adds nothing to it."""
    included: list[str]
    """Every header that was looked up to be read."""
    probed: list[str]
    """The headers that `__has_include` asks about."""
    top_names: list[str]
    """The files and folders at the top of the farm's include folders."""
    defined: str
    """Every macro that was defined on the way, the compiler's own among them, as `word_list` joins them."""
    mentioned: str
    """Every name in the headers' text, and in what that expands to, likewise."""

    def defines_any(self, macros: Iterable[str]) -> bool:
        return any(f" {macro} " in self.defined for macro in macros)

    def mentions_any(self, names: Iterable[str]) -> bool:
        return any(f" {name} " in self.mentioned for name in names)

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        return cls(**json.loads(text))


def word_list(words: Iterable[str]) -> str:
    """Join words in one text. For a hundred thousand, that is much quicker to load and search once than a set is."""
    return f" {' '.join(sorted(set(words)))} "
