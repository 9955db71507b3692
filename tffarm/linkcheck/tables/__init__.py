"""What a binary cannot tell about itself. The facts are in the data files beside this one."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def load(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


def numbers(version: str) -> tuple[int, ...]:
    """A version in a form that sorts."""
    return tuple(int(number) for number in re.findall(r"\d{1,9}", version))
