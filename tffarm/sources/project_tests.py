"""Telling a project's tests from what its libraries are built of."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from tffarm.sources.file_names import LIBRARY_FILE, PROJECT_FILE, PROTO, is_code
from tffarm.sources.tree import SourceTree

TEST_FILE_STUB = b"tffarm has put this in place of a test file, which the build is not expected to read.\n"

_LONGEST_FLAG = 20
_TEST_FOLDER = re.compile(r"(unit_?)?tests?|test_?data")
_TEST_NAME = re.compile(r"((run_?)?tests?([_-].*)?|.*_tests?|conftest)\.(py|sh)|pytest\.ini")
_BUILD_FILE = re.compile(
    r"CMakeLists\.txt|(GNUm|[Mm])akefile.*|(BUILD|WORKSPACE)(\.bazel)?|meson\.build|.*\.(cmake|mk|am|in|bzl|BUILD)"
)
# The ways in which a preprocessor or an assembler is told of a file. There is no path if a macro spells it.
_FILE_OPERAND = re.compile(
    r"(?:^[^\w\n]*[#%][ \t]*(?:include(?:_next)?|import|embed)\b"
    r"|__has_(?:include|embed)\w*\s*\(|(?i:incbin)|\.include\b)"
    r"""[ \t]*(?:\\?["'<](?P<path>[^"'>\\\n]+)\\?["'>])?""",
    re.MULTILINE,
)


def is_test_file(path: str) -> bool:
    """Return whether the file is a test that needs no compiler, a test's data, or the settings that say how to test."""
    *folders, name = path.split("/")
    if is_code(name) or name.endswith(PROTO) or LIBRARY_FILE.fullmatch(name) or _BUILD_FILE.fullmatch(name):
        return False
    return path == PROJECT_FILE or bool(_TEST_NAME.fullmatch(name)) or any(map(_TEST_FOLDER.fullmatch, folders))


def is_beside_the_package(path: str) -> bool:
    """Return whether a test file lies at the top of the tree, or in a folder of tests there."""
    return not posixpath.dirname(path) or bool(_TEST_FOLDER.fullmatch(path.partition("/")[0]))


def beyond_the_compilers(tree: SourceTree, paths: Iterable[str], arguments: Iterable[str]) -> list[str]:
    """Return those of the paths that no compiler or linker with these arguments can reach.

    These tools list no folder, so they reach only the files that an argument, a directive or a link names.
    """
    named = {name for argument in arguments for name in _names_in(argument)}
    named |= {name for _, link in tree.outline() if link for name in link.split("/")}
    files = tree.files()
    included, read = set[str](), set[str]()
    while unread := [path for path in files if path not in read and _is_read(path, named, included)]:
        read.update(unread)
        for path in unread:
            text = tree.read(path).decode(errors="replace")
            if not is_code(path) and posixpath.basename(path) in named:
                # It may be a linker script or a response file, whose every word could be a path.
                named.update(_names_in(text))
            for match in _FILE_OPERAND.finditer(text):
                if not match["path"]:
                    return []
                included.add(posixpath.basename(match["path"]))
                # A path that leaves a folder again needs that folder.
                named.update(re.findall(r"([^/]+)/\.\./", match["path"]))
    with_code = {folder for path in files if is_code(path) for folder in _folders_of(path)}
    return [
        path
        for path in paths
        if path not in read and not any(posixpath.basename(folder) in named for folder in _folders_of(path) - with_code)
    ]


def _is_read(path: str, named: set[str], included: set[str]) -> bool:
    name = posixpath.basename(path)
    return is_code(name) or (not LIBRARY_FILE.fullmatch(name) and (name in named or name in included))


def _names_in(text: str) -> Iterator[str]:
    """Yield all that could be the name of a file or a folder, also where it is joined to a flag such as -I or -T."""
    for word in (*re.split(r"[/,=@:]", text), *re.findall(r"[\w.+-]+", text)):
        yield word
        if word.startswith("-"):
            yield from (word[start:] for start in range(2, min(len(word), _LONGEST_FLAG)))


def _folders_of(path: str) -> set[str]:
    return {path[:end] for end, character in enumerate(path) if character == "/"}
