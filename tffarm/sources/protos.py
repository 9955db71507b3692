"""Following the imports of .proto files, to learn which files belong together and what protoc must call each.

Generated code refers to an imported file by the name in the `import`, so that name is the file's own. It stands in for
the `--proto_path` of the project's own build.
"""

import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from tffarm.errors import InvalidInputError
from tffarm.sources.file_names import PROTO
from tffarm.sources.tree import SourceTree

# Comments and strings are matched only so that an `import` inside one is passed over.
_TOKEN = re.compile(
    r"""\bimport\s*(?:public\s*|weak\s*)?(?:"([^"\n]*)"|'([^'\n]*)')"""
    r"""|//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?""",
    re.DOTALL,
)
# A process may register a file only once, so a project's copies of these must not be compiled.
IN_TENSORFLOW = re.compile(r"(google/protobuf|tensorflow/(core|compiler|stream_executor|tsl)|tsl|xla)/.+")


def generated_from(proto: str, suffix: str) -> str:
    """Return the path of a file that protoc makes, such as a/b.pb.h for a/b.proto and `.h`."""
    return f"{proto.removesuffix(PROTO)}.pb{suffix}"


@dataclass(frozen=True)
class Protos:
    """Some .proto files of a tree, with all those that they import."""

    names: dict[str, str]
    """The name by which protoc knows each file, by its path."""
    outside: frozenset[str]
    """The imports that are not the tree's to supply."""

    @property
    def include_dirs(self) -> list[str]:
        """The folders in which a generated header is found by its name, and then those in which it lies."""
        roots = [path.removesuffix(name) for path, name in self.names.items() if f"/{path}".endswith(f"/{name}")]
        return list(dict.fromkeys(map(posixpath.normpath, [*roots, *map(posixpath.dirname, self.names)])))


def follow_imports(tree: SourceTree, paths: Iterable[str], include_dirs: Sequence[str]) -> Protos:
    """Return these files with their imports, or refuse imports that give a file two names or a name two files."""
    given = dict.fromkeys(map(tree.resolve, paths))
    finder = _ImportFinder(tree, include_dirs)
    names: dict[str, str] = {}
    outside = set()
    waiting = deque(given)
    while waiting:
        importer = waiting.popleft()
        for name in _imports(tree.read(importer)):
            path = finder.find(name, importer)
            if path is None or (IN_TENSORFLOW.fullmatch(name) and path not in given):
                outside.add(name)
                continue
            if path not in names and path not in given:
                waiting.append(path)
            if names.setdefault(path, name) != name:
                raise InvalidInputError(
                    f'{importer} imports {path} as "{name}", and another file imports it as "{names[path]}". '
                    "To protoc those are two files with the same messages. Spell the imports alike."
                )
    names = {path: path for path in given} | names
    _require_distinct(names)
    return Protos(dict(sorted(names.items())), frozenset(outside))


class _ImportFinder:
    def __init__(self, tree: SourceTree, include_dirs: Sequence[str]) -> None:
        self._tree = tree
        self._include_dirs = include_dirs
        self._by_file_name = defaultdict(list)
        for path in tree.files():
            if path.endswith(PROTO):
                self._by_file_name[posixpath.basename(path)].append(path)

    def find(self, name: str, importer: str) -> str | None:
        """Look in the include folders, at the top, above the importer, and last for the only path that ends so."""
        if not name.endswith(PROTO) or {"", ".", ".."} & set(name.split("/")):
            return None
        folders = [*self._include_dirs, ".", *map(str, PurePosixPath(importer).parents)]
        paths = [f"{folder}/{name}" for folder in folders if self._tree.has_file_inside(f"{folder}/{name}")]
        if not paths:
            paths = [path for path in self._by_file_name[posixpath.basename(name)] if path.endswith(f"/{name}")]
            if len(paths) > 1 and not IN_TENSORFLOW.fullmatch(name):
                raise InvalidInputError(
                    f'{importer} imports "{name}", which could be {paths[0]} or {paths[1]}. '
                    "Put the folder where that name starts in `include_dirs`."
                )
        return self._tree.resolve(paths[0]) if paths else None


def _imports(content: bytes) -> list[str]:
    found = (match[1] or match[2] for match in _TOKEN.finditer(content.decode("utf-8-sig", "replace")))
    return [name for name in found if name]


def _require_distinct(names: dict[str, str]) -> None:
    paths: dict[str, str] = {}
    for path, name in names.items():
        if paths.setdefault(name, path) != path:
            raise InvalidInputError(
                f'{paths[name]} and {path} would both be registered as "{name}", and a process holds only one .proto '
                "file of a name. Import them by their paths from the top of the sources."
            )
