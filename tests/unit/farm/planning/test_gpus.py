"""Which tests are planned for a GPU, and what that does to a build's key and queue."""

import pytest

from tests.harness.catalogs import MemoryCatalog, finished_build, plan_of
from tffarm.errors import InvalidInputError
from tffarm.targets.cuda import CudaImage

FILES = {"op.cc": "int op;"}
TESTED = {"cuda": "12.4", "test_command": "true"}
WITH_GPU = MemoryCatalog(images_with_gpu=(None,))
IMAGE = CudaImage(id="sha256:" + "ab" * 32, gcc=12)


def test_a_cuda_builds_tests_wait_for_a_gpu_and_get_tensorflows_cuda_libraries():
    plan = plan_of(FILES, WITH_GPU, **TESTED)

    assert plan.queue == "tffarm.linux-x86_64.gpu"
    assert plan.test.spec.requirements == ("tensorflow[and-cuda]",)
    assert "tensorflow[and-cuda]" in [wheel.distribution for wheel in plan.test.environment.wheels]


def test_a_result_from_the_cpu_is_not_served_for_a_gpu_but_its_libraries_are():
    on_cpu, on_gpu = plan_of(FILES, **TESTED), plan_of(FILES, WITH_GPU, **TESTED)

    assert on_cpu.key != on_gpu.key
    assert on_cpu.model_copy(update={"test": None}).key == on_gpu.model_copy(update={"test": None}).key
    assert "gpu" not in on_cpu.test.model_dump()


@pytest.mark.parametrize(
    "fields", [{"test_command": "true"}, {"cuda": "12.4"}, TESTED | {"tensorflow": "2.10.1", "cuda": "12.0"}]
)
def test_a_gpu_changes_nothing_for_other_builds(fields):
    assert plan_of(FILES, WITH_GPU, **fields) == plan_of(FILES, **fields)


def test_a_release_whose_cuda_libraries_have_no_wheels_is_tested_on_the_cpu():
    class WithoutCudaWheels(MemoryCatalog):
        def environment(self, spec):
            if spec.requirements:
                raise InvalidInputError("tensorrt has no wheel.")
            return super().environment(spec)

    assert plan_of(FILES, WithoutCudaWheels(images_with_gpu=(None,)), **TESTED) == plan_of(FILES, **TESTED)


@pytest.mark.parametrize(("with_gpu", "ending"), [((None,), ""), ((None, IMAGE.id), ".gpu")])
def test_a_build_in_an_operators_image_gets_a_gpu_only_from_a_worker_with_both(with_gpu, ending):
    catalog = MemoryCatalog(images={"12.4": IMAGE}, images_with_gpu=with_gpu)

    assert plan_of(FILES, catalog, **TESTED).queue == f"tffarm.linux-x86_64.abababababab{ending}"


def test_a_recheck_needs_no_gpu():
    stored = MemoryCatalog(builds=[finished_build()]).result("b1")

    assert plan_of(FILES, WITH_GPU, **TESTED).with_recheck(stored).queue == "tffarm.linux-x86_64"
