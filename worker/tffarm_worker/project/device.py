"""Choosing the device that runs a project's tests, and saying no more of it than is known."""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from tffarm.errors import UnavailableError
from tffarm.linkcheck.report import LinkCheck
from tffarm.linkcheck.tables.cuda import runs_on
from tffarm.results import Target
from tffarm_worker.command.machine import Machine
from tffarm_worker.context.diagnostics import LINE_LENGTH
from tffarm_worker.project import gpu_probe

_PROBE = "gpu_probe.py"


@dataclass(frozen=True, kw_only=True)
class Device:
    """What runs the tests."""

    name: str
    caveat: str | None = None
    """What tests that pass on it leave unproven."""
    is_gpu: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)


class Gpu(BaseModel, frozen=True):
    """A GPU on which TensorFlow has computed."""

    name: str
    capability: int


class _NoGpu(BaseModel, frozen=True):
    error: str


def device_without_gpu(target: Target) -> Device:
    caveat = "the sandbox had no GPU, so no GPU kernel ran" if target.cuda else None
    return Device(name="qemu" if target.platform.traits.emulator else "CPU", caveat=caveat)


def device_with_gpu(gpu: Gpu, reports: Iterable[LinkCheck]) -> Device:
    """Return the GPU, or the CPU if a library's kernels cannot run on that GPU."""
    for report in reports:
        code = report.gpu_code
        if (code.cubin or code.ptx) and not runs_on(code, gpu.capability):
            lack = f"{posixpath.basename(report.path)} has no code for the worker's {gpu.name} (sm_{gpu.capability})"
            return Device(name="CPU", caveat=f"{lack}, so no GPU kernel ran", variables={"CUDA_VISIBLE_DEVICES": "-1"})
    return Device(
        name=gpu.name, caveat="the tests could use this GPU, but which kernels ran on it is not known", is_gpu=True
    )


def find_gpu(machine: Machine) -> Gpu:
    """Ask the machine's TensorFlow for its GPU. None of the project's files may be there yet."""
    machine.shell.copy_into({_PROBE: Path(gpu_probe.__file__)})
    output = bytearray()
    # TensorFlow gives its reasons for leaving a GPU unused only in its log.
    variables = {**machine.variables, "TF_CPP_MIN_LOG_LEVEL": "0"}
    machine.shell.run(["python", "-I", _PROBE], env=variables, stdout=output.extend)
    return read_gpu(bytes(output))


def read_gpu(output: bytes) -> Gpu:
    """Read the probe's answer. Without a GPU the attempt fails, since a pass would be cached as the GPU's result."""
    try:
        answer: Gpu | _NoGpu = TypeAdapter(Gpu | _NoGpu).validate_json(output.strip().rpartition(b"\n")[2])
    except ValidationError:
        answer = _NoGpu(error="it ended without an answer")
    if isinstance(answer, _NoGpu):
        cause = answer.error.partition("\n")[0][:LINE_LENGTH].rstrip(".")
        raise UnavailableError(f"TensorFlow cannot use the worker's GPU (TFFARM_GPUS): {cause}. The log has its words.")
    return answer
