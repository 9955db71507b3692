import re

import pytest

from tests.harness.catalogs import plan_of, wheel
from tffarm.errors import InvalidInputError


def test_a_cuda_wheel_is_repacked_as_it_is_with_no_toolkit():
    plan = plan_of(cuda="12")
    assert (plan.target.cuda, plan.target.gpu_architectures) == ("12.5", ["sm_70", "sm_80"])
    assert (plan.tensorflow.wheel, plan.cuda, plan.inputs) == (wheel(distribution="tensorflow"), None, [])
    with pytest.raises(InvalidInputError, match=r"cannot be had for CUDA 13\.0"):
        plan_of(cuda="13.0")


def test_an_old_release_has_its_framework_library_from_the_wheel_and_its_archive_from_conda_forge():
    assert plan_of(tensorflow="2.10.1", outputs=["framework"]).tensorflow.is_wheel
    plan = plan_of(tensorflow="2.8")
    assert (plan.target.distribution, plan.target.tensorflow) == ("conda-forge", "2.8.0")
    assert plan.tensorflow.packages.name == "libtensorflow"
    assert plan_of(tensorflow="2.7", cuda="auto").target.cuda == "11.2"


def test_a_newer_release_comes_from_conda_forge_only_if_that_is_asked_for():
    assert plan_of(tensorflow="2.19.0").tensorflow.is_wheel
    assert plan_of(tensorflow="2.19.0", distribution="conda-forge").tensorflow.packages.name == "libtensorflow"


@pytest.mark.parametrize(
    ("fields", "nearest"),
    [
        ({"tensorflow": "2.10.1"}, "2.8.0 or 2.15.1."),
        ({"tensorflow": "2.8.4"}, "2.8.0."),
        ({"tensorflow": "1.15"}, "2.7.1."),
        ({"tensorflow": "2.8", "cuda": "auto"}, "2.7.1 or 2.15.1."),
        ({"tensorflow": "2.8", "platform": "linux-aarch64"}, "2.15.1."),
        ({"tensorflow": "2.17", "distribution": "conda-forge"}, "2.8.0 or 2.19.0."),
        ({"tensorflow": "2.10.1", "distribution": "tensorflow-cpu"}, "2.8.0 or 2.15.1, without `distribution`."),
    ],
)
def test_a_refusal_names_the_nearest_releases_that_have_an_archive(fields, nearest):
    with pytest.raises(InvalidInputError, match=re.escape(f"The nearest that can be had: {nearest}")):
        plan_of(**fields)


def test_conda_forges_archive_does_not_come_with_one_for_custom_ops():
    with pytest.raises(InvalidInputError, match=r"no C\+\+ headers"):
        plan_of(tensorflow="2.8", outputs=["archive", "framework-archive"])
