"""Expanding the options of `tffarm build`, and the lists of a tffarm.toml, into the targets of a matrix."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tffarm.errors import InvalidInputError
from tffarm.model.parsing import split_list
from tffarm.platforms import Platform

_LISTED_AXES = ("tensorflow", "cuda", "platform")
_PLATFORMS_WITHOUT_CUDA = [platform for platform in Platform if not platform.traits.is_native]


@dataclass(frozen=True)
class Matrix:
    """The targets to build, each as the fields that set it apart."""

    targets: list[dict[str, object]]
    left_out: list[str]
    """The combinations that cannot exist, such as "CUDA 12.4 on macos-arm64"."""


def option_axes(**options: list[str] | None) -> dict[str, list[str]]:
    """Return the distinct values of each repeatable, comma-separated option that was given."""
    texts = {name: ",".join(given or []) for name, given in options.items()}
    return {name: list(dict.fromkeys(split_list(text))) or [text] for name, text in texts.items() if text}


def expand(
    options: Mapping[str, list[str]], defaults: Mapping[str, object], against: Sequence[Mapping[str, object]] = ()
) -> Matrix:
    """Return every combination of the options' values and of the lists in `defaults` that no option replaces.

    `against` has the fields of each TensorFlow that `--against` names, which replace those in `defaults`.

    A project's lists describe all that it supports, so what cannot exist is left out of them. Options ask for exactly
    what they say, and the farm refuses such a combination.
    """
    if against:
        parts = [(one, expand(options, {**defaults, **one})) for one in against]
        left_out = dict.fromkeys(name for _, part in parts for name in part.left_out)
        return Matrix([{**one, **target} for one, part in parts for target in part.targets], list(left_out))
    listed = {
        name: _distinct_values(name, values)
        for name in _LISTED_AXES
        if name not in options and isinstance(values := defaults.get(name), list)
    }
    axes = {name: values for name in (*_LISTED_AXES, *options) if (values := options.get(name) or listed.get(name))}
    targets: list[dict[str, object]] = [dict(zip(axes, one, strict=True)) for one in itertools.product(*axes.values())]
    impossible = [_impossible_part({**defaults, **target}) for target in targets]
    if not listed.keys() & {"cuda", "platform"} or all(impossible):
        return Matrix(targets, [])
    possible = [target for target, part in zip(targets, impossible, strict=True) if not part]
    return Matrix(possible, list(dict.fromkeys(filter(None, impossible))))


def _distinct_values(name: str, values: list[object]) -> list[str]:
    if not values:
        raise InvalidInputError(f"`{name}` is an empty list. Name a value in it, or leave it out.")
    texts = []
    for value in values:
        if name == "cuda" and (value is False or value is None):
            texts.append("cpu")
        elif isinstance(value, str):
            texts.append(value)
        else:
            hint = " As a number, 2.20 would mean 2.2." if type(value) in (int, float) else ""
            raise InvalidInputError(f"`{name}` lists {value!r}, and each of its values must be in quotes.{hint}")
    return list(dict.fromkeys(texts))


def _impossible_part(fields: Mapping[str, object]) -> str | None:
    cuda, platform = fields.get("cuda"), fields.get("platform")
    return f"CUDA {cuda} on {platform}" if cuda and cuda != "cpu" and platform in _PLATFORMS_WITHOUT_CUDA else None
