"""Checking an image that holds a CUDA toolkit, and finding those that TFFARM_CUDA_IMAGES names."""

import re
from collections.abc import Mapping
from contextlib import suppress

from docker.errors import DockerException, ImageNotFound

from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.settings import Settings
from tffarm.targets.cuda import CudaImage, toolkit_of, toolkits
from tffarm_worker.sandboxes.choice import sandbox_spec
from tffarm_worker.sandboxes.docker import DockerBackend
from tffarm_worker.sandboxes.sandbox import Backend, Command


def find_cuda_images(settings: Settings, backend: Backend) -> dict[str, CudaImage]:
    return {version: _inspect_image(version, name, settings, backend) for version, name in settings.cuda_images.items()}


def are_current(images: Mapping[str, CudaImage], settings: Settings, backend: Backend) -> bool:
    """Return whether `find_cuda_images` would still find these."""
    if not isinstance(backend, DockerBackend):
        return True
    with suppress(DockerException, OSError):
        return all(backend.client.images.get(settings.cuda_images[cuda]).id == one.id for cuda, one in images.items())
    return False


def _inspect_image(version: str, name: str, settings: Settings, backend: Backend) -> CudaImage:
    if not toolkit_of(version):
        raise InvalidInputError(f"TFFARM_CUDA_IMAGES names CUDA {version}. The versions are {', '.join(toolkits())}.")
    if not isinstance(backend, DockerBackend):
        raise InvalidInputError(f"TFFARM_CUDA_IMAGES needs the Docker sandbox, and this worker has {backend.name}.")
    try:
        try:
            image = backend.client.images.get(name)
        except ImageNotFound:
            image = backend.client.images.pull(name)
    except DockerException as error:
        raise UnavailableError(f"Docker has no image {name}, and cannot pull it: {error}") from error
    assert image.id
    try:
        return check_cuda_image(image.id, version, settings, backend)
    except InvalidInputError as error:
        raise InvalidInputError(f"TFFARM_CUDA_IMAGES names {name} for CUDA {version}, but {error}.") from error


def check_cuda_image(image: str, version: str, settings: Settings, backend: Backend) -> CudaImage:
    """Run an image's compilers. If it lacks this version's nvcc, raise with a clause that says what it has."""
    output = bytearray()
    with backend.open(sandbox_spec(settings, image), "trial") as sandbox:
        argv = ["sh", "-c", "/usr/local/cuda/bin/nvcc --version; echo gcc $(g++ -dumpversion)"]
        sandbox.execute(Command(argv=argv, cwd=sandbox.work, stdout=output.extend, stderr=output.extend))
    nvcc = re.search(rb"release (\d+\.\d+)", output)
    if not nvcc:
        raise InvalidInputError("it has no /usr/local/cuda/bin/nvcc, as a -devel image would")
    if nvcc[1].decode() != version:
        raise InvalidInputError(f"it has the nvcc of CUDA {nvcc[1].decode()}")
    gcc = re.search(rb"^gcc (\d+)", output, re.MULTILINE)
    return CudaImage(id=image, gcc=int(gcc[1]) if gcc else None)
