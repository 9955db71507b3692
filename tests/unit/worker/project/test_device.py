"""What the report may say of the device that ran a project's tests."""

import pytest

from tests.harness.catalogs import finished_build, link_check
from tffarm.errors import UnavailableError
from tffarm_worker.project.device import Gpu, device_with_gpu, device_without_gpu, read_gpu

T4 = Gpu(name="Tesla T4", capability=75)


def test_the_answer_is_the_last_line_that_the_probe_prints():
    assert read_gpu(b'A library\'s greeting\n{"name": "Tesla T4", "capability": 75}\n') == T4


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (b'{"error": "it finds no GPU"}\n', "it finds no GPU"),
        (b'{"error": "InternalError: out of memory.\\nIts stack"}\n', "InternalError: out of memory"),
        (b'{"name": "Tesla T4"}\n', "it ended without an answer"),
        (b"", "it ended without an answer"),
    ],
)
def test_a_gpu_that_tensorflow_cannot_use_fails_the_attempt(output, cause):
    with pytest.raises(UnavailableError, match=f"TFFARM_GPUS.: {cause}. The log"):
        read_gpu(output)


@pytest.mark.parametrize("code", [{"cubin": ["sm_70"]}, {"cubin": ["sm_60"], "ptx": ["compute_60"]}, {}])
def test_a_gpu_is_named_with_no_claim_that_a_kernel_ran(code):
    device = device_with_gpu(T4, [link_check(gpu_code=code)])

    assert (device.name, device.variables) == ("Tesla T4", {})
    assert "not known" in device.caveat


def test_a_gpu_for_which_one_library_has_no_code_is_hidden_from_the_tests():
    too_new = link_check("ops/new.so", gpu_code={"cubin": ["sm_80"], "ptx": ["compute_80"]})

    device = device_with_gpu(T4, [link_check(gpu_code={"cubin": ["sm_75"]}), too_new])

    assert (device.name, device.variables) == ("CPU", {"CUDA_VISIBLE_DEVICES": "-1"})
    assert device.caveat == "new.so has no code for the worker's Tesla T4 (sm_75), so no GPU kernel ran"


@pytest.mark.parametrize(
    ("target", "name", "caveat"),
    [
        ({}, "CPU", None),
        ({"platform": "linux-aarch64"}, "qemu", None),
        ({"cuda": "12.4"}, "CPU", "the sandbox had no GPU, so no GPU kernel ran"),
    ],
)
def test_without_a_gpu_only_a_cuda_build_has_a_caveat(target, name, caveat):
    device = device_without_gpu(finished_build(target=target).target)

    assert (device.name, device.caveat) == (name, caveat)
