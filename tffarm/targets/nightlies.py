"""Naming a nightly build of TensorFlow, whose version ends in its date, as in 2.21.0.dev20250801."""

import re
from collections.abc import Sequence
from datetime import date

from packaging.version import Version

from tffarm.errors import InvalidInputError

NEWEST = "nightly"
_DATE = re.compile(r"(?:dev)?(\d{4})-?(\d\d)-?(\d\d)", re.ASCII)
_VERSION = re.compile(r"v?\d+\.\d+\.\d+[.-]?dev\d{8}", re.ASCII)


def names_a_nightly(text: str) -> bool:
    """Return whether a request's `tensorflow` can only mean a nightly."""
    return text == NEWEST or bool(_DATE.fullmatch(text) or _VERSION.fullmatch(text))


def is_exact(text: str) -> bool:
    return bool(_VERSION.fullmatch(text))


def choose_nightly(text: str, available: Sequence[Version], subject: str) -> Version:
    """Return the newest of `available` that `text` stands for: `nightly`, a date, a version or a series such as 2.21.

    `subject` names the distribution and the platform in a refusal.
    """
    nightlies = sorted((version for version in available if _day_of(version)), key=lambda one: (_day_of(one), one))
    if not nightlies:
        raise InvalidInputError(f"The package index has no {subject}.")
    day = _parse_date(text)
    if is_exact(text):
        matching, day = [one for one in nightlies if one == Version(text)], _day_of(Version(text))
    elif day:
        matching = [one for one in nightlies if _day_of(one) == day]
    else:
        matching = [one for one in nightlies if text in (NEWEST, f"{one.major}.{one.minor}", one.base_version)]
    if matching:
        return matching[-1]
    if not day:
        raise InvalidInputError(
            f"There is no {subject} that {text!r} stands for. Write `{NEWEST}` for the newest, which is "
            f"{nightlies[-1]}, or a date such as {_day_of(nightlies[-1])}."
        )
    earlier = [one for one in nightlies if (_day_of(one) or day) <= day]
    nearest = [*earlier[-1:], *nightlies[len(earlier) :][:1]]
    raise InvalidInputError(
        f"The package index has no {subject} that {text} stands for. The nearest: {', '.join(map(str, nearest))}. "
        "Old nightlies are deleted from the index. If you have this one installed, use `tffarm build --against`."
    )


def _parse_date(text: str) -> date | None:
    match = _DATE.fullmatch(text)
    try:
        return date(*map(int, match.groups())) if match else None
    except ValueError as error:
        raise InvalidInputError(f"{text!r} is no date: {error}.") from error


def _day_of(version: Version) -> date | None:
    try:
        return _parse_date(str(version.dev))
    except InvalidInputError:
        return None
