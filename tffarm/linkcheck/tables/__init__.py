"""Facts that cannot be read from a binary. They are kept in the TOML files of this package."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def load(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


def numbers(version: str) -> tuple[int, ...]:
    """Return the numbers of a version as a tuple, for comparing and sorting."""
    return tuple(int(number) for number in re.findall(r"\d{1,9}", version))
