"""A miniature of TensorFlow's source tree, which the from-source recipe builds in seconds."""

import io
from zipfile import ZipFile, ZipInfo

from tests.harness.farms import REPOSITORY
from tests.harness.ops import tar_of
from tffarm_worker.bazel.repositories import as_repositories
from tffarm_worker.bazel.stub_rules import stub_files

_TREE = REPOSITORY / "tests/integration/worker/recipes/miniature"
_PACKER = """from zipfile import ZipFile, ZipInfo

def pack(path, files):
    with ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(ZipInfo(name), content)
"""


def mirror_files():
    """Return what the miniature downloads, by path: a file with no checksum, and a package index."""
    wheel, name = io.BytesIO(), "packer-1-py3-none-any.whl"
    described = {"WHEEL": "Wheel-Version: 1.0\n", "METADATA": "Name: packer\nVersion: 1\n", "RECORD": ""}
    with ZipFile(wheel, "w") as archive:
        archive.writestr(ZipInfo("packer.py"), _PACKER)
        for file, text in described.items():
            archive.writestr(ZipInfo(f"packer-1.dist-info/{file}"), text)
    page = f'<a href="{name}">{name}</a>'.encode()
    return {"greeting.txt": b"miniature", "simple/packer/index.html": page, f"simple/packer/{name}": wheel.getvalue()}


def miniature_files(web=None):
    """Return the tree. It downloads from `web`, or else from a folder of its own, so that its bytes never change."""
    paths = {str(path.relative_to(_TREE)): path for path in _TREE.rglob("*")}
    files = {name: path.read_text() for name, path in paths.items() if path.is_file() and path.suffix != ".pyc"}
    stubs = stub_files(7) | {"bazel_skylib/bzl_library.bzl": "def bzl_library(**_):\n    pass\n"}
    files |= {f"third_party/{name}": text for name, text in as_repositories(stubs).items()}
    if not web:
        return files | {f"third_party/mirror/{path}": content for path, content in mirror_files().items()}
    for path, content in mirror_files().items():
        web.add(f"/mirror/{path.removesuffix('index.html')}", content)
    return files | {"third_party/mirror.bzl": f'MIRROR = "{web.scheme}://{web.host}/mirror"\n'}


def source_archive(files):
    return tar_of({f"tensorflow-x/{name}": content for name, content in sorted(files.items())}).read()


def miniature_setting(folder):
    """Write the archive into a folder as the source of 2.19.1, and return the setting that makes a farm use it."""
    (folder / "2.19.1.tar").write_bytes(source_archive(miniature_files()))
    return {"bazel_tensorflow_source": str(folder / "{version}.tar")}
