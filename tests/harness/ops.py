"""Small sources for tests, and ways to build them."""

import io
import subprocess
import sys
import tarfile
import zipfile
from uuid import uuid4

from tests.harness.farms import EXAMPLES

RUNNING_MAX = (EXAMPLES / "running_max/running_max.cc").read_text()
RUN_IT = "ops.running_max([1, 3, 2, 5, 4])"
RUNNING_MAXIMA = [1, 3, 3, 5, 5]

# Clang 18 mangles this constructor in one way, and every older compiler in another.
CORD = """
#include <string>
#include "absl/strings/cord.h"
size_t cord_size_in_LANGUAGE(std::string text) { return absl::Cord(std::move(text)).size(); }
"""

# It needs no symbol of Abseil or protobuf, so a build for pip's TensorFlow loads in conda's, and reads a wrong field.
COUNT_INPUTS = """
#include "tensorflow/core/framework/node_def.pb.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
using namespace tensorflow;
REGISTER_OP("CountInputs").Input("a: float").Input("b: float").Output("n: int32");
struct CountInputsOp : OpKernel {
  using OpKernel::OpKernel;
  void Compute(OpKernelContext* c) override {
    Tensor n(DT_INT32, TensorShape());
    *static_cast<int*>(n.data()) = def().input_size();
    c->set_output(0, n);
  }
};
REGISTER_KERNEL_BUILDER(Name("CountInputs").Device(DEVICE_CPU), CountInputsOp);
"""


def unique_c():
    """Return C source that is quick to build, and never cached."""
    return f'const char* unique = "{uuid4()}";\n'


def build(farm, files, tensorflow="2.19.1", **fields):
    return farm.client.build({"tensorflow": tensorflow, "sources": {"files": files}, **fields})


def succeeded(result):
    assert result.state == "succeeded", result.failure and result.failure.message
    return result


def built(farm, files, tensorflow="2.19.1", **fields):
    return succeeded(build(farm, files, tensorflow, **fields))


def log_of(farm, result):
    return "".join(farm.client.log(result.id))


def ops_of(artifact):
    assert artifact.link_check.load_test.status == "passed"
    return {op.name: op.devices for op in artifact.link_check.load_test.ops}


def call(library, function="f"):
    """Call a library's C function in a process of its own, and return its result."""
    program = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1])[sys.argv[2]]())"
    return int(subprocess.check_output([sys.executable, "-c", program, library, function]))


def prebuild(folder, name, code, *flags):
    """Compile C into a shared library of the user's own."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-o", name, "-xc", "-", "-xnone", *flags]
    subprocess.run(command, input=code, text=True, cwd=folder, check=True)


def codes(findings):
    return [finding.code for finding in findings]


def tar_of(files, mode="w", mtime=0):
    """Return a tar of these members. A value is a file's content, or a TarInfo's attributes."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode=mode) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.mtime = mtime
            data = b"" if isinstance(content, dict) else content if isinstance(content, bytes) else content.encode()
            member.size = len(data)
            for attribute, value in content.items() if isinstance(content, dict) else ():
                setattr(member, attribute, value)
            tar.addfile(member, io.BytesIO(data))
    archive.seek(0)
    return archive


def link_to(target):
    return {"type": tarfile.SYMTYPE, "linkname": target}


def zip_of(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in files.items():
            zipped.writestr(name, content)
    archive.seek(0)
    return archive
