"""What a tested build reuses, and that building without its test files never changes its result."""

from uuid import uuid4

import pytest

from tests.harness.ops import build, built, call, codes, log_of, unique_c
from tests.harness.quick_builds import asleep

slow = pytest.mark.slow

COMPILE = "cc -shared op.c -o op.so"
TENSORFLOW = '#include "tensorflow/c/tf_status.h"\n'
REGISTERING = """#include "tensorflow/c/ops.h"
static bool registered = (TF_RegisterOpDefinition(TF_NewOpDefinitionBuilder("Small"), TF_NewStatus()), true);
"""
RUN_AGAIN = "so it runs again with them"


def steps(result):
    return [step.name for step in result.steps]


def delivered(farm, result, folder):
    return call(farm.client.download(result.artifacts[0], folder / uuid4().hex))


@pytest.mark.parametrize("fields", [{}, {"command": COMPILE}], ids=["plain", "command"])
def test_a_changed_test_or_test_command_compiles_nothing_even_after_a_failure(farm, fields):
    def files(status, command):
        return source | {"tests/check.sh": f"exit {status}", "tffarm.toml": f'test_command = "{command}"'}

    source = {"op.c": unique_c()}

    failed = build(farm, files(1, "sh tests/check.sh"), **fields)
    mended = built(farm, files(0, "bash tests/check.sh"), **fields)

    assert (failed.failure.kind, "load test" in steps(failed)) == ("test", True)
    assert steps(mended) == ["reuse", "prepare the tests", "test", "store"]
    assert mended.artifacts[0].link_check.load_test.status == "passed"
    assert mended.provenance.inputs.keys() >= failed.provenance.inputs.keys()


@slow
def test_a_build_without_tests_and_one_with_them_share_their_libraries(farm):
    first, second = ({"op.c": unique_c()} for _ in range(2))

    built(farm, first | {"test_op.py": "1"})
    assert steps(built(farm, first | {"test_op.py": "1"}, test_command="true"))[0] == "reuse"
    built(farm, second | {"test_op.py": "1"}, test_command="true")
    untested = built(farm, second)

    assert (untested.cached, untested.artifacts[0].link_check.test.status) == (True, "not-run")


def test_plain_sources_that_ask_whether_a_test_file_exists_find_it(farm, tmp_path):
    code = 'int f(void) { return\n#if __has_include("tests/n.txt")\n#include "tests/n.txt"\n#else\n0\n#endif\n; }\n'

    for number in (1, 2):
        result = built(farm, {"op.c": code, "tests/n.txt": f"{number}\n"}, test_command="true")
        assert delivered(farm, result, tmp_path) == number


@pytest.mark.parametrize(
    ("number", "is_repeated"),
    [
        ("$(grep -c seven tests/n.txt)", True),
        pytest.param("$(ls tests/*.txt | wc -l)", False, marks=slow),
        pytest.param("$(cp -a tests copy; grep -c seven copy/n.txt)", True, marks=slow),
        pytest.param("$(cat link | grep -c seven)", True, marks=slow),
        pytest.param("$(find tests -empty | wc -l)", False, marks=slow),
    ],
)
def test_a_command_gives_what_it_would_with_its_test_files(farm, tmp_path, number, is_repeated):
    files = {"op.c": "int f(void) { return N; }", "tests/n.txt": "seven", "tests/__init__.py": ""}

    result = built(farm, files, command=f"ln -s tests/n.txt link; {COMPILE} -DN={number}", test_command="true")

    assert delivered(farm, result, tmp_path) == 1
    assert (RUN_AGAIN in log_of(farm, result)) == is_repeated


@slow
def test_a_run_that_failed_on_a_stub_leaves_no_trace_in_the_result(farm, tmp_path):
    files = {"tests/generate.sh": "echo 'int f(void) { return 5; }' > op.c", "other.cc": TENSORFLOW}
    command = f"tests/generate.sh || c++ -std=c++11 -c other.cc; {COMPILE}"

    result = built(farm, files, command=command, test_command="true")

    assert "The build uses tests/generate.sh." in log_of(farm, result)
    assert "-std=c++11 was overridden" in log_of(farm, result)
    assert (delivered(farm, result, tmp_path), codes(result.warnings)) == (5, [])


def test_a_command_that_fails_for_another_reason_runs_once(farm):
    result = build(farm, {"op.c": "int f(", "test_op.py": "1"}, command=COMPILE, test_command="true")

    assert (result.failure.kind, steps(result).count("command")) == ("compile", 1)


@slow
def test_what_a_command_adds_to_a_test_file_reaches_the_tests(farm):
    files = {"op.c": unique_c(), "tests/data.txt": "a"}

    built(farm, files, command=f"printf b >> tests/data.txt; {COMPILE}", test_command="grep -x ab tests/data.txt")


def test_the_libraries_of_a_build_that_is_cancelled_in_its_tests_are_kept_and_have_a_page(farm):
    files = {"op.c": unique_c()}
    request = {"tensorflow": "2.19.1", "sources": {"files": files}, "test_command": "echo asleep; sleep 600"}

    cancelled = farm.client.cancel(asleep(farm.client, farm.client.submit(request)).id)

    newest, stage = farm.client.builds().builds[:2]
    assert (newest.id, newest.state, stage.state) == (cancelled.id, "cancelled", "succeeded")
    assert f"Stored as build {stage.id}." in log_of(farm, cancelled)
    assert cancelled.id in farm.http.get(f"/builds/{stage.id}").raise_for_status().text
    assert stage.id in farm.http.get("/").raise_for_status().text
    assert farm.http.get(stage.artifacts[0].url).status_code == 200
    assert steps(built(farm, files, test_command="true"))[0] == "reuse"


@slow
@pytest.mark.parametrize("reader", ["compiler", "backend"])
def test_a_wheel_is_what_it_would_be_with_its_test_files(farm, reader):
    number = '\n#include "tests/n.txt"\n' if reader == "compiler" else "7"
    version = 'str(open("tests/n.txt").read().count("7") * 7)' if reader == "backend" else '"7"'
    files = {
        "setup.py": f'from setuptools import setup\nsetup(name="reads-{reader}", version={version}, packages=["pkg"])',
        "pkg/__init__.py": "",
        "op.cc": f'{REGISTERING}extern "C" int f() {{ return {number}; }}\n',
        "tests/n.txt": "7\n",
    }
    check = """python -c 'import ctypes, tensorflow, pkg; assert ctypes.CDLL(pkg.__path__[0] + "/_op.so").f() == 7'"""
    libraries = [{"name": "pkg/_op", "srcs": ["op.cc"]}]

    result = built(farm, files, libraries=libraries, wheel={}, test_command=check)

    assert result.artifacts[0].name.startswith(f"reads_{reader}-7+")
    assert RUN_AGAIN in log_of(farm, result)
