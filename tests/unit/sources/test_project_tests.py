import io

import pytest

from tests.harness.catalogs import plan_of
from tffarm.sources.project_tests import is_test_file
from tffarm.sources.tree import SourceTree, TreeLimits

TESTS = {"op_test.py": "import op", "tests/table.txt": "1, 2", "tffarm.toml": ""}


def kept_for_the_compiler(files, links=None, **library):
    """Return the test files that the stage of a build of plain sources keeps."""
    files = {"op.c": ""} | TESTS | files
    tree = SourceTree(TreeLimits(unpacked_bytes=10**6, files=100))
    for name, text in files.items():
        tree.add_file(name, io.BytesIO(text.encode()), len(text.encode()))
    for name, target in (links or {}).items():
        tree.add_link(name, target)
    job = plan_of(files, libraries=[{"name": "op", "srcs": ["op.c"], **library}]).job
    return set(filter(is_test_file, files)) - set(job.test_files(tree))


@pytest.mark.parametrize(
    "path", ["test_a.py", "pkg/a_test.py", "run_tests.sh", "conftest.py", "a/testdata/x.png", "tffarm.toml"]
)
def test_scripts_data_and_settings_of_tests_are_test_files(path):
    assert is_test_file(path)


@pytest.mark.parametrize(
    "path", ["latest.py", "tests/a.cc", "tests/a.h", "tests/Makefile", "tests/liba.so", "tests/a.proto", "attest/x"]
)
def test_what_is_compiled_or_says_how_to_build_is_no_test_file(path):
    assert not is_test_file(path)


@pytest.mark.parametrize(
    "code", ["", "// See op_test.py and tests/table.txt.", '#include "tests/other.h"\n#include <vector>\n']
)
def test_plain_sources_are_built_without_the_test_files_that_they_do_not_name(code):
    assert kept_for_the_compiler({"op.c": code}) == set()


@pytest.mark.parametrize(
    "files",
    [
        {"op.c": '#include "tests/table.txt"'},
        {"op.c": "\ufeff  #  include <table.txt>"},
        {"op.c": '#if __has_include("tests/table.txt")\n#endif'},
        {"op.c": r'asm(".incbin \"tests/table.txt\"");'},
        {"data.asm": "INCBIN 'tests/table.txt'"},
        {"op.c": '#include "list.txt"', "list.txt": '#include "tests/table.txt"'},
        {"op.c": '#include "tests/../op.h"'},
    ],
)
def test_a_test_file_that_the_code_may_read_is_kept(files):
    assert kept_for_the_compiler(files) == {"tests/table.txt"}


@pytest.mark.parametrize(
    "library",
    [
        {"cxx_flags": ["-include", "tests/table.txt"], "srcs": ["op.cc"]},
        {"cxx_flags": ["-Wl,--version-script=tests/table.txt"]},
        {"cxx_flags": ["-Wl,-Tscript.ld"]},
        {"include_dirs": ["tests"]},
    ],
)
def test_a_test_file_that_a_flag_leads_to_is_kept(library):
    files = {"op.cc": "", "script.ld": "INCLUDE tests/table.txt"}

    assert kept_for_the_compiler(files, **library) == {"tests/table.txt"}


def test_a_test_file_that_a_link_leads_to_is_kept():
    assert kept_for_the_compiler({}, {"table.h": "tests/table.txt"}) == {"tests/table.txt"}


@pytest.mark.parametrize("code", ["#include TABLE", "#if __has_include(TABLE)\n#endif", 'asm(".incbin " TABLE);'])
def test_where_a_macro_spells_a_path_every_test_file_is_kept(code):
    assert kept_for_the_compiler({"op.c": code}) == set(TESTS)
