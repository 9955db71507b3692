import pytest

from tests.harness.catalogs import MemoryCatalog, MemoryIndex, digest, finished_build, plan_of, planned, wheel
from tffarm.errors import InvalidInputError
from tffarm.farm.planning.planner import read_plan
from tffarm.targets.cuda import CudaImage
from tffarm.targets.origins import Origin

OP = {"op.cc": ""}
ARCHIVE = {"libtensorflow.tar.gz": "an archive"}


def library(**fields):
    return {"libraries": [{"name": "op", "srcs": ["*.cc"], **fields}]}


def with_source_build(files=ARCHIVE, kind="from-source", **fields):
    build = finished_build(files=files, kind=kind, target={"distribution": "from-source"}, **fields)
    return MemoryCatalog(builds=[build])


def test_a_minor_resolves_to_one_wheel_and_the_sources_are_the_only_blob():
    plan = plan_of(OP, tensorflow="2.19")
    assert (plan.tensorflow.wheel, str(plan.target)) == (wheel("2.19.1"), "tensorflow-cpu 2.19.1, CPU, linux-x86_64")
    assert [unit.path for unit in plan.job.libraries[0].units] == ["op.cc"]
    assert (plan.inputs, plan.queue) == ([plan.sources], "tffarm.linux-x86_64")


def test_cuda_auto_takes_the_releases_toolkit_its_gpus_and_its_cudnn():
    plan = plan_of(OP, tensorflow="2.15.1", cuda="auto", **library(link=["cudnn"]))
    assert (plan.cuda.version, plan.target.gpu_architectures) == ("12.2", ["sm_70", "sm_80"])
    assert plan.job.libraries[0].cuda_libraries == ["cudnn8"]
    assert "cuda-12.2/toolkit" in plan.toolchain
    assert plan_of(OP, cuda="auto", **library(link=["cudnn"])).job.libraries[0].cuda_libraries == ["cudnn"]


def test_a_toolkit_in_an_operators_image_has_a_queue_of_its_own():
    catalog = MemoryCatalog(images={"11.2": CudaImage(id="sha256:0123456789abcdef", gcc=9)})
    plan = plan_of(OP, catalog, tensorflow="2.10.1", cuda="auto")
    assert (plan.cuda.version, plan.queue) == ("11.2", "tffarm.linux-x86_64.0123456789ab")
    assert plan.with_recheck(with_source_build().result("b1")).queue == "tffarm.linux-x86_64"


def test_a_toolkit_too_old_for_the_releases_cxx_is_refused():
    catalog = MemoryCatalog(images={"10.1": CudaImage(id="sha256:0", gcc=7)})
    with pytest.raises(InvalidInputError, match=r"needs C\+\+17, which the nvcc of CUDA 10\.1 lacks"):
        plan_of(OP, catalog, cuda="10.1")


def test_a_toolkit_of_another_major_version_gets_a_warning():
    assert [warning.code for warning in planned(OP, cuda="13.0").warnings] == ["cuda-version-mismatch"]
    assert planned(OP, cuda="12.4").warnings == []


def test_an_op_names_the_pythons_that_it_suits_and_warming_does_not():
    catalog = MemoryCatalog(MemoryIndex(only_pythons=["3.9", "3.10"]))
    op, warm = planned(OP, catalog), planned(None, catalog, kind="warm")
    assert (op.plan.target.pythons, op.warnings[0].code) == (["3.9", "3.10"], "python-specific-build")
    assert (warm.plan.target.pythons, warm.warnings) == (None, [])


def test_packages_are_solved_and_may_name_no_channel():
    assert plan_of(OP, **library(packages=["zlib 1.3.*"])).job.libraries[0].packages[0].packages == ("zlib 1.3.*",)
    with pytest.raises(InvalidInputError, match="not 'elsewhere::zlib'"):
        plan_of(OP, **library(packages=["elsewhere::zlib"]))


def test_an_op_against_a_source_build_reads_that_builds_archive():
    plan = plan_of(OP, with_source_build(), tensorflow="2.19", against_build="b1")
    assert plan.tensorflow == Origin(distribution="from-source", version="2.19.1", sha256=digest("an archive"))
    assert (plan.target.distribution, plan.inputs) == ("from-source", [plan.sources, digest("an archive")])
    assert read_plan(plan.model_dump(mode="json")).tensorflow == plan.tensorflow


@pytest.mark.parametrize(
    ("build", "fields", "reason"),
    [
        ({}, {"against_build": "b2"}, "`against_build`: There is no build 'b2'"),
        ({"kind": "libtensorflow"}, {}, "not a build of TensorFlow from source"),
        ({"state": "running"}, {}, "whose state is running"),
        ({"evicted_at": "2026-01-01T00:00:00Z"}, {}, "have been evicted"),
        ({"files": {"libtensorflow_framework.so": ""}}, {}, "made no headers"),
        ({"report": {"dependencies": []}}, {}, "monolithic"),
        ({}, {"tensorflow": "2.1"}, "which is for"),
        ({}, {"platform": "linux-aarch64"}, "which is for"),
        ({}, {"cuda": "auto"}, "without CUDA"),
    ],
)
def test_a_build_that_the_op_cannot_link_is_refused(build, fields, reason):
    with pytest.raises(InvalidInputError, match=reason):
        plan_of(OP, with_source_build(**build), **{"against_build": "b1"} | fields)
