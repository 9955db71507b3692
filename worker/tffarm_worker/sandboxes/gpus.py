"""Checking the GPUs that TFFARM_GPUS names, and finding their driver in a sandbox."""

from dataclasses import replace

from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.settings import Settings
from tffarm_worker.sandboxes.choice import sandbox_spec
from tffarm_worker.sandboxes.sandbox import Backend, Command

DRIVER_FOLDERS = ("/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib")
"""Where NVIDIA's toolkit may put the driver in the default image: its hook uses the first, and CDI the host's own.

Not every release of the toolkit writes an ld.so.cache in an image that has none.
"""

_REMEDY = "Check the driver and the NVIDIA Container Toolkit on the engine's machine, or unset TFFARM_GPUS."


def check_gpus(backend: Backend, settings: Settings) -> list[str]:
    """Return a line on each of the worker's GPUs, from a sandbox such as tests get, or raise if it has none."""
    if not settings.gpus:
        return []
    if backend.name != "docker":
        raise InvalidInputError(f"TFFARM_GPUS needs the Docker sandbox, and this worker has {backend.name}.")
    subject = f"TFFARM_GPUS is {settings.gpus}, but a sandbox gets no GPU."
    output = bytearray()
    try:
        with backend.open(replace(sandbox_spec(settings), has_empty_usr=True, gpus=settings.gpus), "trial") as sandbox:
            command = Command(
                argv=["nvidia-smi", "--list-gpus"],
                cwd=sandbox.work,
                env={"LD_LIBRARY_PATH": ":".join(DRIVER_FOLDERS)},
                stdout=output.extend,
                stderr=output.extend,
            )
            sandbox.execute(command)
    except UnavailableError as error:
        raise UnavailableError(f"{subject} {_REMEDY}\n{error}") from error
    said = output.decode(errors="replace").strip()
    gpus = [line for line in said.splitlines() if line.startswith("GPU ")]
    if not gpus:
        raise UnavailableError(f"{subject} {_REMEDY}\n{said}")
    return gpus
