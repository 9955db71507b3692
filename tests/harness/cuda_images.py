"""Substitutes for NVIDIA's devel images, in their layout, and a real registry on loopback to pull them from."""

import shutil
import subprocess
import tarfile
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import docker
import httpx

from tests.harness.cache import CACHE
from tests.harness.debian import apt_get
from tests.harness.ops import prebuild
from tests.harness.servers import Server, free_port
from tffarm.disk.tools import Tools
from tffarm.settings import Settings
from tffarm_worker.sandboxes.root import prepare_root

_SYSTEM_LIBRARIES = "usr/lib/x86_64-linux-gnu"
_SYSTEM = (
    *("bash", "coreutils", "dash", "findutils", "grep", "sed", "tar", "libc6", "libc6-dev", "libgcc-s1", "libstdc++6"),
    *("libacl1", "libattr1", "libgmp10", "libpcre2-8-0", "libpcre3", "libselinux1", "libtinfo6", "zlib1g"),
)
_TOOLKIT = ("nvidia-cuda-toolkit", "nvidia-cuda-dev", "libcudart11.0", "libcublas11", "libcublaslt11", "libcub-dev")
_UNUSED = ("*/share/*", "*/libcu[bfrs]*_static*.a", "*/libn*_static.a", "*/compute-sanitizer*", "*/nvdisasm")
_PROFILE = """\
TOP = $(_HERE_)/..
NVVMIR_LIBRARY_DIR = $(TOP)/$(_NVVM_BRANCH_)/libdevice
PATH += $(TOP)/$(_NVVM_BRANCH_)/bin:$(_HERE_):
INCLUDES += "-I$(TOP)/$(_TARGET_DIR_)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/$(_TARGET_DIR_)/lib$(_TARGET_SIZE_)/stubs" "-L$(TOP)/$(_TARGET_DIR_)/lib$(_TARGET_SIZE_)"
"""  # noqa: E501


class Registry(Server):
    """Debian's docker-registry. An engine needs no TLS for one on loopback."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.address = f"127.0.0.1:{free_port()}"
        config = folder / "registry.yml"
        storage = f"{{filesystem: {{rootdirectory: {folder}}}}}"
        config.write_text(f"version: 0.1\nstorage: {storage}\nhttp: {{addr: '{self.address}'}}\n")
        url = f"http://{self.address}/v2/"
        super().__init__(["docker-registry", "serve", config], folder / "log", lambda _: httpx.get(url).is_success)

    def stop(self):
        """A Go program ignores SIGINT if the tests were started in a shell's background."""
        self.kill()

    def push(self, root, name):
        """Publish a folder as an image that the engine does not have, and return its digest."""
        engine, reference = docker.from_env(timeout=600), f"{self.address}/{name}"
        with TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                tar.add(root, ".")
            archive.seek(0)
            path = "ENV PATH=/usr/local/cuda/bin:/usr/local/bin:/usr/bin:/bin"
            engine.api.import_image_from_data(archive, reference, changes=[path])
        events = list(engine.api.push(reference, stream=True, decode=True))
        self.empty_engine()
        return events[-1]["aux"]["Digest"].removeprefix("sha256:")

    def empty_engine(self):
        """Remove from the engine every image that came from this registry."""
        engine = docker.from_env(timeout=600)
        for image in engine.api.images():
            names = [*(image["RepoTags"] or ()), *(image["RepoDigests"] or ())]
            if any(name.startswith(f"{self.address}/") for name in names):
                for container in engine.api.containers(all=True, filters={"ancestor": image["Id"]}):
                    # It may be ending by itself.
                    with suppress(docker.errors.APIError):
                        engine.api.wait(container, timeout=60, condition="removed")
                engine.api.remove_image(image["Id"], force=True)


@contextmanager
def registry(folder):
    with Registry(folder) as server:
        try:
            yield server.ready()
        finally:
            server.empty_engine()


def stub_image(root, version):
    """Fill a folder with a small image, whose nvcc only tells its version. It builds what is not a CUDA file."""
    settings = Settings()
    shutil.copytree(prepare_root(settings.conda_channel, Tools(settings.tools_dir), print), root, symlinks=True)
    home = _make_home(root, version)
    _write(home / "bin/nvcc", f"#!/bin/sh\necho release {version},\n").chmod(0o755)
    for name in ("libcudadevrt.a", "libcudart_static.a"):
        _write(home / "lib64" / name, "!<arch>\n")
    _add_system_files(root)
    return root


def image_with_nvcc_11_2():
    """Return the folder of an image of Debian 11, with its real toolkit moved to where NVIDIA's images have it.

    cuBLAS lies among the system's files, as in CUDA 10.1 and 10.2.
    """

    def make(root):
        with TemporaryDirectory(dir=root.parent) as temporary:
            folder = Path(temporary)
            apt = apt_get(folder, "deb", "bullseye", "main", "non-free")
            for packages, destination in ((_SYSTEM, root), (_TOOLKIT, folder / "toolkit")):
                subprocess.run([*apt, "download", *packages], cwd=folder, check=True, timeout=1200)
                for package in folder.glob("*.deb"):
                    _unpack(package, destination)
            _arrange(folder / "toolkit/usr", root)
        _write(root / "etc/passwd", "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n")
        (root / "tmp").mkdir()
        _add_system_files(root)

    return CACHE.ensure("images/nvcc-11.2", make, print)


def _unpack(package, destination):
    destination.mkdir(exist_ok=True)
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as deb:
        excluded = [f"--exclude={pattern}" for pattern in _UNUSED]
        subprocess.run(["tar", "-x", "-C", destination, *excluded], stdin=deb.stdout, check=True)
    package.unlink()


def _arrange(usr, root):
    home = _make_home(root, "11.2")
    moves = {
        "include/cublas*": root / "usr/include",
        "lib/x86_64-linux-gnu/libcublas*": root / _SYSTEM_LIBRARIES,
        "include/*": home / "include",
        "lib/x86_64-linux-gnu/*": home / "lib64",
        "bin/*": home / "bin",
        "lib/nvidia-cuda-toolkit/bin/nvcc": home / "bin",
        "lib/nvidia-cuda-toolkit/bin/crt": home / "bin",
        "lib/nvidia-cuda-toolkit/bin/cicc": home / "nvvm/bin",
        "lib/nvidia-cuda-toolkit/libdevice": home / "nvvm",
    }
    for pattern, folder in moves.items():
        folder.mkdir(parents=True, exist_ok=True)
        for path in list(usr.glob(pattern)):
            path.replace(folder / path.name)
    _write(home / "bin/nvcc.profile", _PROFILE)


def _make_home(root, version):
    home = root / f"usr/local/cuda-{version}"
    for link, name in {"include": "include", "lib64": "lib"}.items():
        (home / "targets/x86_64-linux" / name).mkdir(parents=True)
        (home / link).symlink_to(f"targets/x86_64-linux/{name}")
    (root / "usr/local/cuda").symlink_to(home.name)
    return home


def _add_system_files(root):
    """Add a stub of cuDNN behind the links that its package makes, and a C library that no build may use."""
    headers = {"cudnn": '#include "cudnn_version.h"\n#include <stdio.h>\nextern "C" size_t cudnnGetVersion(void);\n'}
    (root / "etc/alternatives").mkdir(parents=True)
    for name, text in (headers | {"cudnn_version": "#define CUDNN_MAJOR 8\n"}).items():
        header = _write(root / f"usr/include/x86_64-linux-gnu/{name}_v8.h", text)
        (root / "etc/alternatives" / name).symlink_to(f"/{header.relative_to(root)}")
        (root / f"usr/include/{name}.h").symlink_to(f"/etc/alternatives/{name}")
    library = f"{_SYSTEM_LIBRARIES}/libcudnn.so.8"
    prebuild(root, library, "long cudnnGetVersion(void) { return 8101; }", "-nostdlib", "-Wl,-soname,libcudnn.so.8")
    (root / "etc/alternatives/libcudnn_so").symlink_to(f"/{library}")
    (root / _SYSTEM_LIBRARIES / "libcudnn.so").symlink_to("/etc/alternatives/libcudnn_so")
    _write(root / "usr/include/stdio.h", "#error This is the C library of the image.\n")
    _write(root / _SYSTEM_LIBRARIES / "libc.so", "This is the C library of the image.\n")


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path
