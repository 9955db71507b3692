"""The options that a workspace's .bazelrc gives to every build."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from tffarm.farm.planning.bazel import starlark_of
from tffarm.sources.tree import SourceTree

_COMMANDS = ("always", "common", "build")
_OPTION = re.compile(r"--([\w-]+)(?:=(\S*)|\s+(?!-)(\S+))?")
_MAX_FILES = 100


class Bazelrc:
    """The root's file with those that it imports. A config counts only if one of those turns it on."""

    def __init__(self, tree: SourceTree) -> None:
        by_config: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for first, rest in _lines(tree, ".bazelrc", set()):
            command, _, config = first.partition(":")
            if command in _COMMANDS:
                by_config[config] += [(name, joined or apart) for name, joined, apart in _OPTION.findall(rest)]
        self._options = by_config.pop("", [])
        for name, value in self._options:
            if name in ("config", "enable_platform_specific_config"):
                self._options += by_config.pop(value if name == "config" else "linux", [])

    def values(self, option: str) -> list[str]:
        return list(dict.fromkeys(value for name, value in self._options if name == option))

    def is_enabled(self, feature: str, *, default: bool) -> bool:
        for name, value in reversed(self._options):
            if match := re.fullmatch(f"(no)?(?:experimental_)?enable_{feature}", name):
                return not match[1] and value.lower() not in ("0", "false", "no")
        return default


def _lines(tree: SourceTree, path: str, seen: set[str]) -> Iterator[tuple[str, str]]:
    """Yield each line's first word and its rest, with no quotes or comment."""
    if path in seen or len(seen) >= _MAX_FILES:
        return
    seen.add(path)
    for line in starlark_of(tree, path).replace("\\\n", "").split("\n"):
        first, *rest = re.sub(r"""(^|\s)#.*|["']""", "", line).split() or [""]
        if first in ("import", "try-import") and rest:
            yield from _lines(tree, posixpath.normpath(rest[0].removeprefix("%workspace%/")), seen)
        else:
            yield first, " ".join(rest)
