"""The request for a wheel. docs/python.md describes each field."""

import keyword
import re
import sys
from typing import Annotated

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, Field

from tffarm.model.parsing import RequestModel, Word

# A wheel of one of these names would replace or shadow a package that it needs in order to load.
_RESERVED = re.compile(r"tensorflow(_(core|cpu|gpu|macos|aarch64|cpu_aws))?|tffarm")


def _project(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z]([\w.-]{0,98}[A-Za-z0-9])?", name, re.ASCII):
        raise ValueError(f"{name!r} cannot name a wheel; use ASCII letters, digits, - and _, starting with a letter")
    module = canonicalize_name(name).replace("-", "_")
    if keyword.iskeyword(module) or module in sys.stdlib_module_names or _RESERVED.fullmatch(module):
        raise ValueError(f"`import {module}` already means something else; choose another name for the wheel")
    return canonicalize_name(name)


def _version(text: str) -> str:
    try:
        return str(Version(text))
    except InvalidVersion:
        raise ValueError(f"{text!r} is not a version; write one such as 1.2.0") from None


def _distribution(name: str) -> str:
    if not re.fullmatch(r"tensorflow(-[a-z0-9]+)*", canonicalize_name(name)):
        raise ValueError(f"{name!r} is no distribution of TensorFlow; write one such as tensorflow-cpu")
    return canonicalize_name(name)


class WheelOptions(RequestModel):
    name: Annotated[str, AfterValidator(_project)] | None = Field(default=None, examples=["running-max"])
    version: Annotated[str, Field(max_length=64), AfterValidator(_version)] | None = Field(None, examples=["1.0"])
    distribution: Annotated[Word, AfterValidator(_distribution)] | None = Field(None, examples=["tensorflow-cpu"])


class WheelRequest(WheelOptions):
    builds: list[Word] = Field(min_length=1, max_length=500)
