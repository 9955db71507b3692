from datetime import timedelta

import pytest

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.report import GpuCode
from tffarm.linkcheck.tables.cuda import parse_gpu, runs_on
from tffarm.platforms import Platform
from tffarm.settings import Settings
from tffarm.targets.cuda import (
    CudaImage,
    choose_architectures,
    choose_toolkit,
    ptx_architecture,
    release_cuda,
    toolkits,
)
from tffarm.targets.index import Index
from tffarm.targets.metadata_cache import FolderMetadataCache
from tffarm.targets.packages import pinned
from tffarm.targets.releases import Releases


@pytest.fixture(scope="module")
def find(tmp_path_factory):
    releases = Releases(
        Index(Settings().index_url), FolderMetadataCache(tmp_path_factory.mktemp("answers")), timedelta(1)
    )
    return lambda version, platform="linux-x86_64", **options: releases.find(version, Platform(platform), **options)


@pytest.mark.parametrize(
    ("version", "platform", "cuda", "wheel"),
    [
        ("2.15", "linux-x86_64", False, ("tensorflow-cpu", "2.15.1")),
        ("2.15", "linux-x86_64", True, ("tensorflow", "2.15.1")),
        ("1.15.5", "linux-x86_64", True, ("tensorflow-gpu", "1.15.5")),
        ("2.13.0", "linux-aarch64", False, ("tensorflow-cpu-aws", "2.13.0")),
        ("2.14.0", "macos-arm64", False, ("tensorflow-macos", "2.14.0")),
    ],
)
def test_the_smallest_real_distribution_is_chosen_past_any_stub(find, version, platform, cuda, wheel):
    found = find(version, platform, cuda=cuda).origin.wheel

    assert (found.distribution, found.version) == wheel


def auto(release, images=None, *, can_pull=False, on_channel=None):
    def packages_of(version):
        return {"toolkit": pinned("cuda-12.4/toolkit")} if version == on_channel else {}

    return choose_toolkit("auto", release, images or {}, can_pull=can_pull, packages_of=packages_of).version


@pytest.mark.parametrize(
    ("version", "own", "nearest"), [("2.15.1", "12.2", "12.2"), ("2.16.2", "12.3", "12.4"), ("2.22.0", "12.5", "12.6")]
)
def test_auto_is_the_releases_toolkit_or_else_the_nearest_and_of_two_the_newer(find, version, own, nearest):
    release = find(version, cuda=True)

    assert (release_cuda(release), auto(release)) == (own, nearest)
    assert auto(release, on_channel=own) == own


def test_auto_never_crosses_a_major_version(find):
    release = find("2.10.1", cuda=True)

    with pytest.raises(InvalidInputError, match=r"CUDA 11\.x is not available"):
        auto(release)
    assert auto(release, {"11.8": CudaImage(id="sha256:0", gcc=11)}) == "11.8"


@pytest.mark.parametrize(("version", "own"), [("1.14.0", "10.0"), ("2.10.1", "11.2")])
def test_with_docker_an_old_release_gets_its_own_toolkit(find, version, own):
    assert auto(find(version, cuda=True), can_pull=True) == own


def test_an_images_host_compiler_must_suit_its_toolkit(find):
    with pytest.raises(InvalidInputError, match="needs gcc 6 or older"):
        auto(find("1.12", cuda=True), {"9.0": CudaImage(id="sha256:0", gcc=7)})


def test_the_default_architectures_are_the_releases_own_or_the_toolkits_nearest(find):
    release = find("2.19.1", cuda=True)

    assert choose_architectures(None, release, toolkits()["12.4"]) == ["sm_60", "sm_70", "sm_80", "sm_89", "sm_90"]
    assert choose_architectures(None, release, toolkits()["13.0"]) == ["sm_75", "sm_80", "sm_89", "sm_90"]


@pytest.mark.parametrize("version", [version for version in toolkits() if int(version.partition(".")[0]) >= 11])
def test_by_default_an_op_runs_on_every_gpu_that_both_the_release_and_the_toolkit_serve(find, version):
    release, toolkit = find("2.19.1", cuda=True), toolkits()[version]
    ours = GpuCode(cubin=choose_architectures(None, release, toolkit))

    served = [gpu for gpu in map(parse_gpu, toolkit.architectures) if 60 <= gpu <= 90]
    assert [gpu for gpu in served if not runs_on(ours, gpu)] == []


@pytest.mark.parametrize(
    ("architectures", "ptx"),
    [(["sm_75", "sm_80"], "sm_80"), (["sm_80", "sm_90a"], "sm_90"), (["sm_90a", "sm_100f"], "sm_100")],
)
def test_the_ptx_is_for_an_architecture_that_later_gpus_can_use(architectures, ptx):
    assert ptx_architecture(architectures) == ptx
    assert runs_on(GpuCode(ptx=[ptx.replace("sm", "compute")]), 120)


@pytest.mark.parametrize("version", [toolkit.version for toolkit in toolkits().values() if toolkit.pinned])
def test_every_packaged_toolkit_is_pinned_to_its_own_nvcc(version):
    assert any(f"/cuda-nvcc-tools-{version}." in pin for pin in pinned(f"cuda-{version}/toolkit").packages)
