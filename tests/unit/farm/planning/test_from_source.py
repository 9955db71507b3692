import pytest

from tests.harness.catalogs import digest, plan_of, wheel
from tffarm.errors import InvalidInputError
from tffarm.model.kinds import SOURCE_QUEUE


def test_a_source_build_is_built_against_no_tensorflow_and_has_a_queue_of_its_own():
    plan = plan_of(from_source={})
    assert (plan.tensorflow, plan.target.distribution, plan.queue) == (None, "from-source", SOURCE_QUEUE)
    assert (plan.job.source, plan.job.headers) == (digest("the source archive"), None)
    assert {f"bazel/{plan.job.bazel}", plan.job.clang} <= plan.toolchain.keys()


def test_sources_count_only_if_they_hold_patches():
    files = {"fix.patch": ""}
    assert plan_of(files, from_source={}).key == plan_of(from_source={}).key
    assert len(plan_of(files, from_source={"patches": ["fix.patch"]}).inputs) == 1


def test_a_monolithic_build_makes_only_the_archive():
    job = plan_of(from_source={"monolithic": True}).job
    assert (job.configs, job.outputs, job.needs_wheel, job.headers) == (["monolithic"], ["archive"], False, wheel())


@pytest.mark.parametrize(
    ("outputs", "needs_wheel"), [(None, True), (["framework"], False), (["framework-archive"], True), (["wheel"], True)]
)
def test_all_but_the_framework_library_alone_comes_from_the_wheel(outputs, needs_wheel):
    assert plan_of(from_source={}, outputs=outputs).job.needs_wheel is needs_wheel


def test_only_a_build_from_source_makes_a_wheel():
    with pytest.raises(InvalidInputError, match="needs `from_source`"):
        plan_of(outputs=["wheel"])


@pytest.mark.parametrize(
    ("wanted", "planned"),
    [(("12.6", "9.5"), ("12.6", "9.5")), (("12", "9"), ("12.5.1", "9.3.0")), (("13", "8"), ("13.0", "8"))],
)
def test_hermetic_cuda_is_the_releases_own_or_is_left_to_the_trees_table(wanted, planned):
    job = plan_of(cuda=wanted[0], from_source={"cudnn": wanted[1]}).job
    assert (job.cuda.version, job.cuda.cudnn, job.cuda.packages) == (*planned, None)
    assert job.configs == ["cuda_nvcc", "cuda_wheel"]


def test_an_older_release_gets_cuda_as_packages():
    job = plan_of(tensorflow="2.15.1", cuda="auto", cuda_compiler="clang", from_source={}).job
    assert {"cuda-version 12.2.*", "cuda-nvprune"} <= set(job.cuda.packages.packages)
    assert job.configs == []


@pytest.mark.parametrize(
    ("options", "fields", "reason"),
    [
        ({"cudnn": "9.3"}, {}, "needs `cuda`"),
        ({"cpu_flags": ["-march=native"]}, {}, "the worker's processor"),
        ({"monolithic": True}, {"outputs": ["framework"]}, "no framework library"),
        ({"patches": ["gone.patch"]}, {}, "'gone.patch', which is not a file"),
        ({}, {"cuda": "12.77"}, "There is no CUDA 12.77"),
        ({}, {"tensorflow": "2.10.1"}, "cannot be built from source"),
        ({}, {"platform": "macos-arm64"}, "runs Bazel for linux-x86_64 only"),
    ],
)
def test_contradictions_are_refused(options, fields, reason):
    with pytest.raises(InvalidInputError, match=reason):
        plan_of(from_source=options, **fields)
