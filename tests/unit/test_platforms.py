import pytest

from tffarm.errors import InvalidInputError
from tffarm.model.names import target_folder
from tffarm.platforms import Platform
from tffarm.targets.packages import pinned

WHEELS = {
    "tensorflow-2.19.1-cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64.whl": "linux-x86_64",
    "tensorflow-1.4.1-cp36-cp36m-manylinux1_x86_64.whl": "linux-x86_64",
    "tensorflow-2.19.1-cp311-cp311-manylinux_2_17_aarch64.manylinux2014_aarch64.whl": "linux-aarch64",
    "tensorflow-2.19.1-cp311-cp311-macosx_12_0_arm64.whl": "macos-arm64",
    "tensorflow-2.16.2-cp311-cp311-macosx_10_15_x86_64.whl": "macos-x86_64",
    "tensorflow-2.19.1-cp311-cp311-win_amd64.whl": None,
}


@pytest.mark.parametrize(("wheel", "platform"), WHEELS.items())
def test_a_wheel_belongs_to_one_platform_at_most(wheel, platform):
    assert [one for one in Platform if one.has_wheel(wheel)] == ([platform] if platform else [])


@pytest.mark.parametrize("platform", Platform)
def test_every_platform_has_a_row_and_a_pinned_set_of_its_own_system_libraries(platform):
    assert any(platform.traits.conda_subdir in pin for pin in pinned(f"cpu/{platform}").packages)


@pytest.mark.parametrize(
    ("platform", "names"),
    [("linux-aarch64", ["libx.so", "libx.so.2"]), ("macos-arm64", ["libx.dylib", "libx.2.dylib"])],
)
def test_a_librarys_version_goes_where_the_system_puts_it(platform, names):
    assert [Platform(platform).library_name("libx", version) for version in (None, "2")] == names


@pytest.mark.parametrize(("name", "cause"), [("Windows", "Under WSL 2"), ("linux", "The platforms are linux-x86_64")])
def test_an_unknown_platform_is_refused_with_what_is_possible(name, cause):
    with pytest.raises(InvalidInputError, match=cause):
        Platform.parse(name)


def test_a_targets_folder_names_what_tells_it_from_others():
    assert target_folder("2.19.1", None) == "tensorflow-2.19.1-cpu"
    full = target_folder("2.19.1", "12.4", distribution="tensorflow-gpu", platform=Platform.LINUX_X86_64)
    assert full == "tensorflow-gpu-2.19.1-cuda-12.4-linux-x86_64"
