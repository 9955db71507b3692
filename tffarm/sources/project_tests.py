"""Telling a project's tests from what its libraries are built of, by their names."""

import posixpath
import re

from tffarm.sources.file_names import LIBRARY_FILE, PROJECT_FILE, PROTO, is_code

_TEST_FOLDER = re.compile(r"(unit_?)?tests?|test_?data")
_TEST_NAME = re.compile(r"((run_?)?tests?([_-].*)?|.*_tests?|conftest)\.(py|sh)|pytest\.ini")
_BUILD_FILE = re.compile(
    r"CMakeLists\.txt|(GNUm|[Mm])akefile.*|(BUILD|WORKSPACE)(\.bazel)?|meson\.build|.*\.(cmake|mk|am|in|bzl|BUILD)"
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
