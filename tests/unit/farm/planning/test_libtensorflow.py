import pytest

from tests.harness.catalogs import plan_of, wheel
from tffarm.errors import InvalidInputError


def test_a_cuda_wheel_is_repacked_as_it_is_with_no_toolkit():
    plan = plan_of(cuda="12")
    assert (plan.target.cuda, plan.target.gpu_architectures) == ("12.5", ["sm_70", "sm_80"])
    assert (plan.tensorflow.wheel, plan.cuda, plan.inputs) == (wheel(distribution="tensorflow"), None, [])
    with pytest.raises(InvalidInputError, match=r"cannot be had for CUDA 13\.0"):
        plan_of(cuda="13.0")


def test_an_old_release_has_the_framework_library_but_no_archive():
    assert plan_of(tensorflow="2.10.1", outputs=["framework"]).job.outputs == ["framework"]
    with pytest.raises(InvalidInputError, match="only inside a Python extension"):
        plan_of(tensorflow="2.10.1")
