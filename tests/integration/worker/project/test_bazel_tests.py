"""A Bazel workspace's own tests and its own wheel, with real Bazel and real TensorFlow."""

import re
import sqlite3
import subprocess
from contextlib import closing
from zipfile import ZipFile

import pytest

from tests.harness.farms import EXAMPLES, serve
from tests.harness.ops import codes, succeeded
from tffarm.farm.instance import DATABASE_FILE

LIBRARY = "steps/ops/_differences.so"
# No reading of this file tells where the library belongs. Only Bazel's own path does.
PACKAGE = """\
import pathlib
import tensorflow as tf
(library,) = (pathlib.Path(__file__).parent / "ops").glob("_diff*")
differences = tf.load_op_library(str(library)).differences
"""
TEST = """\
import os
import iniconfig
import tensorflow as tf
import steps
assert tf.__version__ == "2.19.1"
assert steps.differences([1.0, 4.0, 9.0]).numpy().tolist() == [1, 3, 5]
built = steps.library.resolve()
built.parent.chmod(0o755)
built.unlink()
built.write_text("spoilt")
"""
WORKSPACE = {
    "steps/BUILD": """
cc_binary(name = "ops/_differences.so", srcs = ["differences.cc"], linkshared = True,
    deps = ["@local_config_tf//:libtensorflow_framework", "@local_config_tf//:tf_header_lib"])
py_library(name = "steps", srcs = ["__init__.py"], data = [":ops/_differences.so"],
    visibility = ["//visibility:public"])
""",
    "steps/differences.cc": (EXAMPLES / "bazel/cpu_op/differences.cc").read_text(),
    "steps/__init__.py": PACKAGE,
    "tests/BUILD": 'py_test(name = "steps_test", srcs = glob(["*_test.py"]), deps = ["//steps"])',
    "tests/steps_test.py": TEST,
    "setup.py": 'import setuptools\nsetuptools.setup(name="steps", version="1.0", packages=["steps"])',
}
TESTED = {"targets": ["//..."], "tests": ["//..."], "test_requires": ["iniconfig"]}
COUNTS_THE_FILE = "echo 'int main() { return' $$(wc -c < $<) '; }' > $@"
COMPUTE = "python -c 'import steps; assert steps.differences([2.0, 7.0])[1] == 5; print(\"from\", steps.__file__)'"


def request(files, **fields):
    return {"kind": "bazel", "tensorflow": "2.19.1", "sources": {"files": files}, **fields}


def log_of(farm, result):
    return "".join(farm.client.log(result.id))


def ran_bazel_build(result):
    return any(step.name.startswith("bazel ") for step in result.steps)


@pytest.fixture(scope="module")
def tested(farm):
    return succeeded(farm.client.build(request(WORKSPACE, **TESTED)))


def test_a_py_test_computes_in_tensorflow_and_cannot_alter_the_artifacts(farm, tested, tmp_path):
    (artifact,) = tested.artifacts
    test = artifact.link_check.test
    assert (tested.evidence, test.command, test.python, test.device) == ("tested", "bazel test //...", "3.9", "CPU")
    assert (artifact.name, tested.attachments) == ("_differences.so", [])
    assert farm.client.download(artifact, tmp_path).read_bytes().startswith(b"\x7fELF")


def test_a_changed_test_compiles_nothing_and_its_failure_is_quoted(farm, tested):
    test = "print(*range(100), sep='\\n')\nimport scipy_of_mars\n"
    result = farm.client.build(request(WORKSPACE | {"tests/steps_test.py": test}, **TESTED))

    failure = result.failure
    assert (failure.kind, failure.link_check.test.status) == ("test", "failed")
    assert failure.message.startswith("The tests failed in //tests:steps_test.\n")
    assert "No module named 'scipy_of_mars'" in failure.message
    assert "module-not-found" in codes(failure.findings)
    assert not ran_bazel_build(result)
    # The compilation and the link.
    assert " 2 disk cache hit" in log_of(farm, result)


@pytest.mark.slow
def test_a_test_command_finds_the_library_at_bazels_path(farm, tested):
    result = succeeded(farm.client.build(request(WORKSPACE, **TESTED, test_command=COMPUTE)))

    assert result.artifacts[0].link_check.test.command == f"bazel test //... && {COMPUTE}"
    assert re.search("1 test passes.*\nfrom steps/__init__.py", log_of(farm, result), re.DOTALL)
    assert not ran_bazel_build(result)


@pytest.mark.slow
def test_the_projects_own_wheel_has_the_library_at_bazels_path_and_passes_both_tests(farm, tested, tmp_path):
    result = succeeded(farm.client.build(request(WORKSPACE, **TESTED, test_command=COMPUTE, wheel=True)))

    with ZipFile(farm.client.download(result.artifacts[0], tmp_path)) as wheel:
        assert [name for name in wheel.namelist() if name.endswith(".so")] == [LIBRARY]
        assert wheel.read(LIBRARY).startswith(b"\x7fELF")
    assert re.search("1 test passes.*/site-packages/steps/__init__.py", log_of(farm, result), re.DOTALL)
    assert (result.evidence, ran_bazel_build(result)) == ("tested", False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "command"),
    [
        *(
            pytest.param(version, COUNTS_THE_FILE, id=f"altered in {version}")
            for version in ("5.4.1", "6.5.0", "7.7.1")
        ),
        pytest.param("6.5.0", "grep -q '^12' $< && echo 'int main() { return 3; }' > $@", id="failed"),
    ],
)
def test_a_build_that_reads_a_test_file_gets_the_real_one(farm, version, command, tmp_path):
    files = {
        "BUILD": f'genrule(name = "g", srcs = ["testdata/n.txt"], outs = ["main.c"], cmd = "{command}")\n'
        'cc_binary(name = "main", srcs = ["main.c"])\ncc_test(name = "t", srcs = ["t.c"])',
        "t.c": "int main() { return 0; }",
        ".bazelversion": version,
        "testdata/n.txt": "123",
    }
    result = succeeded(farm.client.build(request(files, targets=["//..."], tests=["//..."])))

    assert subprocess.run([farm.client.download(result.artifacts[0], tmp_path)], check=False).returncode == 3
    assert (result.evidence, result.artifacts[0].link_check.test.python) == ("tested", None)


@pytest.mark.slow
def test_tests_that_bazel_does_not_run_have_not_passed(farm):
    files = {"BUILD": 'cc_test(name = "t", srcs = ["t.c"], tags = ["manual"])', "t.c": "int main() { return 0; }"}
    failure = farm.client.build(request(files, tests=["//..."])).failure
    assert (failure.kind, "No test targets were found" in failure.message) == ("test", True)


@pytest.mark.slow
def test_the_tests_of_a_plan_that_an_earlier_version_queued_still_run(tmp_path):
    files = {"BUILD": 'cc_test(name = "t", srcs = ["t.c"])', "t.c": "int main() { return 1; }"}
    with serve(tmp_path, "--no-worker") as farm:
        queued = farm.client.submit(request(files, tests=["//:t"]))
    with closing(sqlite3.connect(tmp_path / DATABASE_FILE)) as database, database:
        database.execute("UPDATE builds SET plan = json_set(json_remove(plan, '$.test'), '$.revision', 4)")

    with serve(tmp_path) as farm:
        assert farm.client.wait(queued.id).failure.message.startswith("The tests failed in //:t.")
