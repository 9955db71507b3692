import pytest

from tests.harness.catalogs import MemoryCatalog, plan_of, planned
from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.farm.planning.planner import read_plan
from tffarm.targets.cuda import CudaImage

OP = {"op.cc": ""}
OLD = {"tensorflow": "2.10.1", "cuda": "auto"}


def test_cuda_11_names_nvidias_image_and_waits_for_a_worker_with_docker():
    plan = plan_of(OP, **OLD)

    assert plan.cuda.nvidia_image == "nvidia/cuda:11.2.2-cudnn8-devel-ubuntu20.04"
    assert plan.queue == "tffarm.linux-x86_64.docker"
    assert read_plan(plan.model_dump(mode="json")).key == plan.key


def test_without_docker_cuda_11_is_refused_with_what_to_do():
    with pytest.raises(InvalidInputError, match=r"CUDA 11\.x is not available.*TFFARM_SANDBOX=docker.*Possible: 12\.0"):
        plan_of(OP, MemoryCatalog(has_docker=False), **OLD)


@pytest.mark.parametrize("version", ["11.2", "11.8"])
def test_an_operators_image_goes_before_nvidias(version):
    cuda = plan_of(OP, MemoryCatalog(images={version: CudaImage(id="sha256:0", gcc=9)}), **OLD).cuda

    assert (cuda.version, cuda.image, cuda.nvidia_image) == (version, "sha256:0", None)


def test_a_pinned_toolkits_plan_has_no_field_that_would_change_its_key():
    assert plan_of(OP, cuda="12.4").cuda.model_dump() == {"version": "12.4", "compiler": "nvcc", "image": None}


@pytest.mark.parametrize(("wanted", "version"), [("auto", "12.5"), ("12", "12.5"), ("12.3", "12.3"), ("13.9", "13.9")])
def test_a_toolkit_on_the_channel_is_solved_and_its_packages_are_in_the_key(wanted, version):
    result = planned(OP, MemoryCatalog(toolkits_on_channel=("12.3", "12.5", "13.9")), cuda=wanted)
    plan = read_plan(result.plan.model_dump(mode="json"))

    assert plan.toolchain[f"cuda-{version}/toolkit"] == plan.cuda.solved["toolkit"].digest
    assert "cuda-nearest-toolkit" not in [finding.code for finding in result.warnings]


def test_the_nearest_toolkit_is_taken_with_a_note_unless_it_was_asked_for():
    result = planned(OP, cuda="auto")

    assert (result.plan.cuda.version, [one.code for one in result.warnings]) == ("12.6", ["cuda-nearest-toolkit"])
    assert not planned(OP, cuda="12.6").warnings


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ("12.5", r"channel lacks it.* 12\.2, 12\.4, 12\.6, "),
        ("12.7", "no such release"),
        ("14", "Upgrade tffarm"),
        ("9.2", "TFFARM_CUDA_IMAGES"),
    ],
)
def test_a_named_toolkit_is_never_replaced_by_another(wanted, cause):
    with pytest.raises(InvalidInputError, match=cause):
        plan_of(OP, cuda=wanted)


def test_a_channel_that_is_down_is_not_taken_to_lack_a_toolkit():
    class Offline(MemoryCatalog):
        def cuda_packages(self, version):
            raise UnavailableError("Cannot read the conda channel.")

    with pytest.raises(UnavailableError, match=r"name CUDA 12\.6"):
        plan_of(OP, Offline(), cuda="auto")


def test_a_build_from_source_takes_no_image():
    with pytest.raises(InvalidInputError, match="not available to a build from source"):
        plan_of(tensorflow="2.15.1", cuda="11.8", from_source={})
