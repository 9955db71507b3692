import pytest

from tffarm.model.names import is_target_folder, target_folder
from tffarm.platforms import Platform


@pytest.mark.parametrize("platform", Platform)
@pytest.mark.parametrize("cuda", [None, "12.4"])
def test_every_targets_folder_is_recognised(platform, cuda):
    name = target_folder("2.20.0rc0", cuda, distribution="tensorflow-cpu", platform=platform)

    assert (is_target_folder(name), is_target_folder(f"{name}-2")) == (True, True)


@pytest.mark.parametrize("name", ["tensorflow", "tensorflow-2.19.1-cpu", "tensorflow-2.19.1-cpu-linux-mine"])
def test_another_folder_is_not_taken_for_a_targets(name):
    assert not is_target_folder(name)
