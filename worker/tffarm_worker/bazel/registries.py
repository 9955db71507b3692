"""Finding out which modules a workspace's own registries have, so that a stub replaces only one that they lack."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from tffarm.farm.planning.bazel import starlark_of
from tffarm.sources.tree import SourceTree
from tffarm.targets.downloads import DownloadError
from tffarm_worker.bazel.module_file import MAX_BYTES, MODULE_FILE, Dependency, ModuleFile

_MAX_LOOKUPS = 2000
_IN_THE_TREE = re.compile(r"file:/*%workspace%/?(.*)")
_PATH_PART = re.compile(r"\w[\w.+-]*")


@dataclass
class Availability:
    """What the registries have of the versions that some module asks for."""

    found: dict[str, list[str]] = field(default_factory=dict)
    """The versions that they have, by module."""
    lacking: set[str] = field(default_factory=set)
    """The modules of which they lack at least one."""

    def newest(self, name: str) -> str:
        return max(self.found[name], key=lambda version: [int(part) for part in re.findall(r"\d{1,9}", version)])


class Registries:
    """Registries by address: on the web, or in the workspace's own tree."""

    def __init__(self, addresses: Sequence[str], tree: SourceTree, download: Callable[[str], Iterator[bytes]]) -> None:
        self._addresses = addresses
        self._tree = tree
        self._download = download
        self._module = cache(self._look_up)

    def availability(
        self, dependencies: Iterable[Dependency], overridden: Set[str], pinned: Mapping[str, str]
    ) -> Availability:
        """Look up these dependencies and theirs, as Bazel would. `pinned` has versions that replace all others."""
        result = Availability()
        waiting = list(dependencies)
        seen: set[tuple[str, str]] = set()
        while len(seen) < _MAX_LOOKUPS:
            names = {name for name, _ in seen}
            ready = [one for one in waiting if one.name in names or not one.is_minimum]
            wanted = {(one.name, pinned.get(one.name) or one.version) for one in ready if one.name not in overridden}
            if wanted <= seen:
                break
            for name, version in sorted(wanted - seen)[: _MAX_LOOKUPS - len(seen)]:
                seen.add((name, version))
                if module := self._module(name, version):
                    result.found.setdefault(name, []).append(version)
                    waiting += [one for one in module.dependencies if not one.is_dev]
                else:
                    result.lacking.add(name)
        return result

    def _look_up(self, name: str, version: str) -> ModuleFile | None:
        if not (_PATH_PART.fullmatch(name) and _PATH_PART.fullmatch(version)):
            return None
        path = f"modules/{name}/{version}/{MODULE_FILE}"
        for address in self._addresses:
            if local := _IN_THE_TREE.fullmatch(address):
                if self._tree.has_file_inside(posixpath.join(local[1], path)):
                    return ModuleFile(starlark_of(self._tree, posixpath.join(local[1], path)))
            elif address.startswith(("http://", "https://")):
                with suppress(DownloadError):
                    return ModuleFile(self._text_at(f"{address.rstrip('/')}/{path}"))
        return None

    def _text_at(self, url: str) -> str:
        content = bytearray()
        for chunk in self._download(url):
            content += chunk
            if len(content) > MAX_BYTES:
                break
        return content.decode(errors="replace")
