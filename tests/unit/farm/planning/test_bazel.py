import pytest

from tests.harness.catalogs import plan_of, planned
from tffarm.errors import InvalidInputError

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
