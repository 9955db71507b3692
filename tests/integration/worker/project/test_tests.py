"""A project's own tests, on plain sources and after a `command`."""

import shlex

import pytest

from tests.harness.farms import serve
from tests.harness.ops import RUNNING_MAX, build, built, call, codes, log_of
from tffarm.errors import InvalidInputError

slow = pytest.mark.slow

PYTEST = {"test_command": "pytest", "test_requires": ["pytest"]}
PLAIN = {"op.c": "int f(void) { return 42; }\n"}
LOADER = """import os, tensorflow as tf
ops = tf.load_op_library(os.path.join(os.path.dirname(__file__), "ops", "_maxima.so"))
"""
MAKEFILE = """\
all: out/second.so
out/first.so: op.c
\tmkdir -p out && $(CC) -shared $< -o $@ && echo 42 > out/expected.txt
out/second.so: op.c out/first.so
\t$(CC) -shared $< -DSECOND -Df=g -o $@
check: check.c out/first.so
\t$(CC) $< -Lout -l:first.so -Wl,-rpath,out -o $@
test: check
\t./check | cmp - out/expected.txt
"""
CHECK = '#include <stdio.h>\nint f(void);\nint main(void) { printf("%d\\n", f()); }\n'


def python(program):
    return f"python -c {shlex.quote(program)}"


def outcome(result):
    return result.artifacts[0].link_check.test


def failure_of(farm, command, files=PLAIN, **fields):
    result = build(farm, files, test_command=command, **fields)
    assert (result.state, result.attempts, result.artifacts) == ("failed", 1, [])
    return result.failure


def test_pytest_imports_the_project_which_finds_its_library_in_the_exact_tensorflow(farm):
    test = """import sys, tensorflow as tf, running_max
def test_it():
    assert (tf.__version__, sys.version_info[:2]) == ("2.19.1", (3, 9))
    assert running_max.ops.running_max([1, 3, 2]).numpy().tolist() == [1, 3, 3]
"""
    # The farm names the library running_max.so, which Python would import in place of running_max.py.
    files = {"running_max.cc": RUNNING_MAX, "running_max.py": LOADER, "tests/test_it.py": test}

    result = built(farm, files, **PYTEST)

    assert [artifact.name for artifact in result.artifacts] == ["running_max.so"]
    assert outcome(result).model_dump(exclude_none=True) == {
        "status": "passed",
        "command": "pytest",
        "python": "3.9",
        "device": "CPU",
    }
    assert "1 passed" in log_of(farm, result)
    assert result.warnings == []


@slow
def test_python_chooses_the_interpreter(farm):
    program = "import sys, tensorflow; assert sys.version_info[:2] == (3, 11)"

    assert outcome(built(farm, PLAIN, test_command=python(program), python="3.11")).python == "3.11"


def test_the_loader_wheel_is_imported_in_place_of_anything_in_the_tree(farm):
    program = """import maxima
assert "site-packages" in maxima.__file__, maxima.__file__
assert maxima.running_max([1, 3, 2]).numpy().tolist() == [1, 3, 3]
"""
    files = {"running_max.cc": RUNNING_MAX, "maxima.py": "raise SystemExit('this is not shipped')"}

    result = built(farm, files, test_command=python(program), wheel={"name": "maxima"})

    assert outcome(result).status == "passed"
    assert codes(result.warnings) == ["python-files-left-out"]


def test_make_test_finds_all_that_make_made_and_up_to_date(farm):
    files = PLAIN | {"Makefile": MAKEFILE, "check.c": CHECK}

    result = built(farm, files, command="make", test_command="make --question && make test")

    assert [artifact.name for artifact in result.artifacts] == ["out/first.so", "out/second.so"]
    assert {artifact.link_check.test.status for artifact in result.artifacts} == {"passed"}
    assert (result.attachments, result.warnings) == ([], [])


def test_a_failed_test_is_quoted(farm):
    test = "def test_sum():\n    print('noise\\n' * 100)\n    assert 1 + 1 == 3\n"

    failure = failure_of(farm, files=PLAIN | {"test_op.py": test}, command="pytest", test_requires=["pytest"])

    assert failure.kind == "test"
    assert failure.message.startswith("The tests failed with exit status 1.\n")
    assert "E       assert (1 + 1) == 3" in failure.message
    assert "FAILED test_op.py::test_sum" in failure.message
    assert (failure.link_check.verdict, failure.link_check.test.status) == ("fail", "failed")


def test_a_crash_names_its_signal_and_its_line(farm):
    files = PLAIN | {"test_op.py": "import ctypes\nctypes.string_at(0)\n"}

    failure = failure_of(farm, "python test_op.py; echo not reached", files)

    assert failure.message.startswith("The tests crashed: Segmentation fault.\n")
    assert '"test_op.py", line 2' in failure.message


def test_a_test_has_a_loopback_of_its_own_and_no_network(farm, web):
    program = f"""import socket, urllib.request
with socket.create_server(("127.0.0.1", 0)) as own:
    socket.create_connection(("localhost", own.getsockname()[1]))
try:
    urllib.request.urlopen({web.add("/data", b"")!r})
except OSError:
    urllib.request.urlopen("http://data.invalid/")
"""

    failure = failure_of(farm, python(program))

    assert (failure.kind, codes(failure.findings), web.requested) == ("test", ["network-needed"], [])


def test_a_missing_program_or_module_leads_to_test_requires(farm):
    failure = failure_of(farm, "nosetests || python -m nose")

    assert codes(failure.findings) == ["program-not-found", "module-not-found"]
    assert all("`test_requires`" in finding.fix for finding in failure.findings)


def test_a_requirement_with_no_wheel_is_refused_by_name(farm):
    with pytest.raises(InvalidInputError, match=r"docopt.*wheel|wheel.*docopt"):
        build(farm, PLAIN, test_command="true", test_requires=["docopt==0.6.2"])


def test_nothing_that_a_test_does_reaches_the_artifacts_or_a_later_build(farm, tmp_path):
    meddling = """echo broken > op.so
    six=$(python -c 'import six; print(six.__file__)')
    echo 'raise SystemExit(1)' >> "$six" || echo "It is read-only."
    rm "$six" && echo 'raise SystemExit(1)' > "$six"
    test -z "$(cat)"
    sleep 600 &
    """

    result = built(farm, PLAIN, test_command=meddling)

    assert call(farm.client.download(result.artifacts[0], tmp_path)) == 42
    assert codes(result.warnings) == ["library-replaced"]
    assert "It is read-only.\n" in log_of(farm, result)
    built(farm, PLAIN, test_command=python("import ctypes, six; assert ctypes.CDLL('./op.so').f() == 42"))


@slow
def test_a_test_that_hangs_or_floods_its_output_ends_only_its_own_build(farm, tmp_path):
    # The shared farm fetches the tools, which takes longer than this one allows.
    built(farm, PLAIN, test_command="true")

    with serve(tmp_path, silence_seconds=20, max_log_size="100kB") as strict:
        hanging = strict.client.submit(
            {"tensorflow": "2.19.1", "sources": {"files": PLAIN}, "test_command": "echo test_forever; sleep 600"}
        )
        flooded = failure_of(strict, "yes again")
        hung = strict.client.wait(hanging).failure
        built(strict, PLAIN, test_command="true")

    assert (hung.kind, hung.message) == (
        "timeout",
        "The tests did not end. No output came for 20 seconds.\ntest_forever",
    )
    assert flooded.kind == "test"
    assert flooded.message.startswith("The tests were stopped. The log passed the limit of 100,000 bytes")
    assert "\nagain\n" in flooded.message
    assert len(flooded.message) < 1000


@pytest.mark.parametrize(
    ("flag", "fault", "report"),
    [
        ("address", "at(4)", "heap-buffer-overflow"),
        pytest.param("undefined", "add(2**31 - 1)", "signed integer overflow", marks=slow),
        pytest.param("address,undefined", "add(2**31 - 1)", "signed-integer-overflow", marks=slow),
    ],
)
def test_a_sanitizers_report_fails_the_tests_and_is_quoted_although_pytest_captures_it(farm, flag, fault, report):
    code = "#include <stdlib.h>\nint at(int n) { return ((int*)calloc(4, 4))[n]; }\nint add(int n) { return n + 1; }\n"
    test = f"""import ctypes
op = ctypes.CDLL("./op.so")
def test_healthy():
    assert (op.at(3), op.add(1)) == (0, 2)
def test_faulty():
    op.{fault}
"""
    libraries = [{"name": "op", "srcs": ["op.c"], "cxx_flags": [f"-fsanitize={flag}", "-O0"]}]
    files = {"op.c": code, "test_op.py": test}

    failure = failure_of(farm, "pytest -v", files, libraries=libraries, test_requires=["pytest"])

    assert "test_healthy PASSED" in failure.message
    assert report in failure.message
    assert "op.c:" in failure.message


@slow
def test_an_op_with_address_sanitizer_is_tested_in_tensorflow(farm):
    libraries = [{"name": "op", "srcs": ["op.cc"], "cxx_flags": ["-fsanitize=address"]}]
    program = "import tensorflow as tf; assert tf.load_op_library('./op.so').running_max([2, 1])[1] == 2"

    result = built(farm, {"op.cc": RUNNING_MAX}, libraries=libraries, test_command=python(program))

    assert outcome(result).status == "passed"


@slow
def test_make_test_compiles_and_runs_its_program_with_address_sanitizer(farm):
    files = PLAIN | {"Makefile": MAKEFILE.replace("$(CC)", "$(CC) -fsanitize=address"), "check.c": CHECK}

    assert outcome(built(farm, files, command="make", test_command="make test")).status == "passed"


@slow
def test_a_test_program_that_links_tensorflow_finds_it(farm):
    check = '#include "tensorflow/c/tf_status.h"\nint main(void) { return TF_GetCode(TF_NewStatus()); }\n'
    flags = python("import tensorflow as tf; print(*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags())")
    test = f"c++ check.cc -o check $({flags}) && ./check"

    result = built(farm, PLAIN | {"check.cc": check}, command="cc -shared op.c -o op.so", test_command=test)

    assert outcome(result).status == "passed"
