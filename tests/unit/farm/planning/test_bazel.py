from contextlib import closing

import pytest

from tests.harness.catalogs import MemoryCatalog, plan_of, planned
from tffarm.errors import InvalidInputError
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_inline

WORKSPACE = {"BUILD": ""}


@pytest.mark.parametrize(
    ("fields", "targets"), [({}, ["//..."]), ({"tests": ["//:t"]}, []), ({"targets": ["//:a"]}, ["//:a"])]
)
def test_everything_is_built_unless_targets_or_tests_are_named(fields, targets):
    assert plan_of(WORKSPACE, kind="bazel", **fields).job.targets == targets


def test_a_bazel_that_is_not_pinned_gets_the_nearest_and_a_note():
    result = planned(WORKSPACE | {".bazelversion": "6.99.0\n"}, kind="bazel")
    assert result.plan.job.bazel.startswith("6.")
    assert f"bazel/{result.plan.job.bazel}" in result.plan.toolchain
    assert [note.code for note in result.warnings] == ["bazel-version-mismatch"]


@pytest.mark.parametrize(
    ("files", "bazel", "notes"),
    [
        ({}, "6.5.0", 0),
        ({"MODULE.bazel": ""}, "7.7.1", 0),
        ({"MODULE.bazel": "", "WORKSPACE": '# A marker.\nworkspace(\n    name = "a",\n)'}, "7.7.1", 0),
        ({"MODULE.bazel": "", "WORKSPACE.bazel": "deps()"}, "6.5.0", 0),
        ({"MODULE.bazel": "", "a.bzl": '"@bazel_tools//platforms:linux"'}, "6.5.0", 0),
        ({".bazelversion": "9.0.0"}, "9.0.0", 0),
        ({".bazelversion": "9.0.0", "WORKSPACE": "deps()", "MODULE.bazel": "bazel_dep()"}, "9.0.0", 0),
        ({".bazelversion": "latest", "WORKSPACE": "deps()", "MODULE.bazel": "# By Bazel 7."}, "7.7.1", 0),
        ({".bazelversion": "7.4.1", ".bazeliskrc": "USE_BAZEL_VERSION=aspect/5.8.20"}, "7.4.1", 0),
        ({".bazelversion": "9.0.0", "WORKSPACE": "deps()"}, "7.7.1", 1),
        ({".bazelversion": "latest", "WORKSPACE": "deps()"}, "7.7.1", 0),
        ({".bazelversion": "8.x", "WORKSPACE": "deps()"}, "8.7.0", 0),
        ({".bazelversion": "7.4.1", ".bazeliskrc": "# USE_BAZEL_VERSION=9\r\nUSE_BAZEL_VERSION=6.0.0\r\n"}, "6.0.0", 0),
        ({".bazelversion": "7.4.1", ".bazeliskrc": "BAZELISK_HOME=a\nUSE_BAZEL_VERSION=\n"}, "7.4.1", 0),
    ],
)
def test_a_workspace_gets_a_bazel_that_can_read_it(files, bazel, notes):
    result = planned(WORKSPACE | files, kind="bazel")
    assert (result.plan.job.bazel, len(result.warnings)) == (bazel, notes)


@pytest.mark.parametrize(
    ("wanted", "bazel", "is_solved"),
    [("6.1.0", "6.1.0", True), ("6.1.x", "6.1.2", True), ("6.2.0", "6.5.0", False), ("7.0.0", "7.4.1", False)],
)
def test_a_bazel_between_two_pinned_ones_comes_from_a_channel_that_has_it(wanted, bazel, is_solved):
    catalog = MemoryCatalog(bazels_on_channel=("6.1.0", "6.1.2", "7.0.0"))
    result = planned(WORKSPACE | {".bazelversion": wanted}, kind="bazel", catalog=catalog)
    assert (result.plan.job.bazel, not result.warnings) == (bazel, is_solved)
    assert f"bazel/{bazel}" in ([one.name for one in result.plan.solved] if is_solved else result.plan.toolchain)


def test_the_label_of_all_of_cuda_installs_its_libraries():
    files = {"BUILD": 'deps = ["@local_config_cuda//cuda"]'}
    assert {"cublas", "cufft", "curand"} < set(plan_of(files, kind="bazel", cuda="12.4").job.cuda_libraries)


def test_only_the_cuda_libraries_that_starlark_mentions_are_installed():
    files = {"BUILD": 'deps = ["@local_config_cuda//cuda:cublas"]', "notes.txt": "-lcufft"}
    assert plan_of(files, kind="bazel", cuda="12.4").job.cuda_libraries == ["cublas"]
    assert plan_of(files, kind="bazel").job.cuda_libraries == []


@pytest.mark.parametrize(
    ("files", "fields", "reason"),
    [
        ({"op.cc": ""}, {}, "no Bazel workspace"),
        (WORKSPACE, {"platform": "linux-aarch64"}, "runs Bazel for linux-x86_64 only"),
        (WORKSPACE, {"cuda": "12.4", "cuda_compiler": "clang"}, "compiled by nvcc"),
    ],
)
def test_what_bazel_cannot_build_is_refused(files, fields, reason):
    with pytest.raises(InvalidInputError, match=reason):
        plan_of(files, kind="bazel", **fields)


@pytest.mark.parametrize("fields", [{"test_command": "true"}, {"wheel": True}])
def test_everything_is_built_for_a_test_command_or_a_wheel(fields):
    assert plan_of(WORKSPACE, kind="bazel", tests=["//:t"], **fields).job.targets == ["//..."]


@pytest.mark.parametrize(
    ("files", "fields", "has_python"),
    [
        ({"BUILD": 'cc_test(name = "t")', "configure.py": ""}, {}, False),
        ({"BUILD": 'cc_test(name = "t")'}, {"test_requires": ["pytest"]}, True),
        ({"BUILD": 'py_test(name = "t")'}, {}, True),
        ({"BUILD": 'sh_test(name = "t")'}, {}, True),
        ({"a/BUILD.bazel": 'my_macro(srcs = glob(["*.py"]))'}, {}, True),
    ],
)
def test_only_tests_that_may_run_python_get_an_environment(files, fields, has_python):
    test = plan_of(files, kind="bazel", tests=["//..."], **fields).test
    assert (test.command, test.environment is not None) == (None, has_python)


def test_a_workspace_without_tests_to_run_has_no_plan_for_them():
    assert plan_of({"BUILD": 'py_test(name = "t")'}, kind="bazel").test is None


def test_a_stage_keeps_the_test_files_that_bazel_may_read_before_any_action():
    files = {
        "BUILD": 'py_test(srcs = ["a_test.py"])',
        "WORKSPACE": 'http_archive(patches = ["//:tests/fix.patch"])',
        ".bazelrc": "import %workspace%/tests/flags",
    } | dict.fromkeys(["a_test.py", "tests/fix.patch", "tests/flags", "tests/ci.bazelrc", "tests/data.txt"], "")
    with closing(SourceTree(TreeLimits(unpacked_bytes=1 << 20, files=100))) as tree:
        read_inline(files, tree)
        assert plan_of(files, kind="bazel").job.test_files(tree) == ["a_test.py", "tests/data.txt"]
