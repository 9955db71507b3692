"""How to choose among files that would each do, such as the copies of a header or of a helper."""

import posixpath
import re

_SET_ASIDE = re.compile(
    r"(?<![a-z])(old|bak|backup|copy|orig|legacy|deprecated|unused|tests?|win(32|64|dows)?|msvc|android|ios)(?![a-z])"
)


def distance(one: str, other: str) -> tuple[int, int]:
    """Return how many folders up, and then down, lead from one file to another."""
    start, end = one.split("/")[:-1], other.split("/")[:-1]
    shared = len(posixpath.commonprefix([start, end]))
    return len(start) - shared, len(end) - shared


def is_set_aside(path: str) -> bool:
    """Return whether a path says that its file is an old copy, or is for tests or for a system that is no target."""
    return bool(_SET_ASIDE.search(path.lower()))


def name_distance(one: str, other: str) -> tuple[int, int]:
    """Return a key by which the name with the most words of `one` comes first, and then that with the fewest others."""
    own, others = (set(re.findall(r"[^\W_]+", without_suffix(posixpath.basename(p)).lower())) for p in (one, other))
    return -len(own & others), len(others - own)


def without_suffix(path: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, name.partition(".")[0])
