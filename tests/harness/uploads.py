"""TensorFlows to upload: a tiny one that only links and loads, and a real wheel that is on no index."""

import zipfile
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness.binaries import Binaries
from tests.harness.catalogs import digest
from tffarm.targets.uploads.facts import StoredUpload, UploadFacts

FRAMEWORK = "tensorflow/libtensorflow_framework.so.2"
RUNTIME = "tensorflow/libtensorflow_cc.so.2"
KERNEL_HEADER = "tensorflow/include/tensorflow/core/framework/op_kernel.h"
METADATA = "acme_tensorflow-2.19.1+acme.dist-info/METADATA"
BUILD_INFO = "tensorflow/python/platform/build_info.py"


@cache
def library(name, code="char _ZTIN10tensorflow8OpKernelE;"):
    with TemporaryDirectory() as folder:
        return Binaries(Path(folder)).library(Path(name).name, code).read_bytes()


def tiny_tensorflow(changes=None):
    """Return the members of a wheel with all that an upload must have. In `changes`, None leaves one out."""
    files = {
        "tensorflow/__init__.py": "raise SystemExit('This file was run.')\n",
        FRAMEWORK: library(FRAMEWORK),
        RUNTIME: library(RUNTIME, "int TF_Version;"),
        KERNEL_HEADER: "#define ANSWER 1\n",
        METADATA: "Name: acme-tensorflow\nVersion: 2.19.1+acme\nRequires-Dist: six\n",
        METADATA.replace("METADATA", "WHEEL"): "Tag: cp311-cp311-linux_x86_64\n",
    }
    return {name: content for name, content in (files | (changes or {})).items() if content is not None}


def stored_upload(name="one", **facts):
    """Return an upload for a catalog in memory."""
    usual = {"name": "acme-tensorflow", "version": "2.19.1+acme", "platform": "linux-x86_64", "python": "3.11"}
    usual |= {"cuda": None, "has_standalone_runtime": True, "requirements": ["six"]}
    moment = datetime.now(UTC)
    return StoredUpload(
        id=digest(name),
        sha256=digest(f"archive of {name}"),
        size=1,
        unpacked_size=1,
        facts=UploadFacts(**usual | facts),
        uploader="ada",
        created_at=moment,
        used_at=moment,
    )


def custom_wheel(python, folder):
    """Pack the tensorflow-cpu 2.19.1 of this Python as 2.19.1+custom, with a library and a header of its own.

    Where the official library has the name TF_CPP_MIN_LOG_LEVEL, this one has TF_CPP_OWN_LOG_LEVEL.
    """
    site = next(python.parent.parent.glob("lib/*/site-packages"))
    official, own = "tensorflow_cpu-2.19.1.dist-info", "tensorflow_cpu-2.19.1+custom.dist-info"
    changed = {
        FRAMEWORK: (site / FRAMEWORK).read_bytes().replace(b"TF_CPP_MIN_LOG_LEVEL", b"TF_CPP_OWN_LOG_LEVEL"),
        "tensorflow/include/custom.h": "#define CUSTOM_FACTOR 7\n",
        f"{own}/METADATA": (site / official / "METADATA").read_text().replace("n: 2.19.1\n", "n: 2.19.1+custom\n", 1),
        f"{own}/WHEEL": (site / official / "WHEEL").read_text(),
    }
    paths = (path for path in (site / "tensorflow").rglob("*") if path.is_file() and path.suffix != ".pyc")
    names = sorted({str(path.relative_to(site)) for path in paths} | changed.keys())
    wheel = folder / "tensorflow_cpu-2.19.1+custom-py3-none-linux_x86_64.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name in names:
            archive.writestr(name, changed[name]) if name in changed else archive.write(site / name, name)
        archive.writestr(f"{own}/RECORD", "".join(f"{name},,\n" for name in [*names, f"{own}/RECORD"]))
    return wheel
