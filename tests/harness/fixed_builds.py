"""Builds of fixed inputs, and the record of what they gave. One cache key must always give the same artifacts.

`python -m tests.harness.fixed_builds [NAME...]` builds them and records the results of new keys. It refuses to change
what is recorded for a key: raise the kind's revision instead, which gives its builds new keys.
"""

import gzip
import hashlib
import json
import sqlite3
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from pydantic import BaseModel, TypeAdapter

from tests.harness.cache import own_folders
from tests.harness.farms import REPOSITORY, serve
from tests.harness.miniature import miniature_setting
from tests.harness.ops import succeeded
from tffarm.farm.instance import DATABASE_FILE
from tffarm.model.kinds import KINDS

RECORD = REPOSITORY / "tests/integration/worker/recipes/recorded_outputs.json"

_OP = """\
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
extern "C" int answer();
REGISTER_OP("Fixed").Output("answer: int32");
struct Fixed : tensorflow::OpKernel {
  using OpKernel::OpKernel;
  void Compute(tensorflow::OpKernelContext* context) override {
    tensorflow::Tensor* output;
    OP_REQUIRES_OK(context, context->allocate_output(0, {}, &output));
    output->scalar<int>()() = answer();
  }
};
REGISTER_KERNEL_BUILDER(Name("Fixed").Device(tensorflow::DEVICE_CPU), Fixed);
"""
_FILES = {"fixed.cc": _OP, "answer.c": "int answer(void) { return 42; }\n"}
_KERNEL = "__global__ void fill(int* x) { *x = 42; }\nvoid launch(int* x) { fill<<<1, 1>>>(x); }\n"
_BUILD = """\
cc_binary(
    name = "fixed.so",
    srcs = ["fixed.cc", "answer.c"],
    linkshared = True,
    deps = ["@local_config_tf//:libtensorflow_framework", "@local_config_tf//:tf_header_lib"],
)
"""
_SETUP = 'import setuptools\nsetuptools.setup(name="fixed", version="1.0", packages=["fixed"])\n'
_CUDA = {"cuda": "12.4", "gpu_architectures": ["sm_80"]}

QUICK = {
    "op": {"sources": {"files": _FILES}},
    "wheel": None,
    "libtensorflow": {},
}
"""The requests by name. The wheel has none: it is made of the op."""
SLOW = {
    "op-cuda": _CUDA | {"sources": {"files": _FILES | {"fill.cu": _KERNEL}}},
    "op-macos": {"platform": "macos-arm64", "sources": {"files": _FILES}},
    "bazel": {"kind": "bazel", "sources": {"files": _FILES | {"BUILD": _BUILD}}},
    "command": {
        "command": "gcc -c answer.c && g++ -shared fixed.cc answer.o -o fixed.so",
        "sources": {"files": _FILES},
    },
    "package": {
        "wheel": {},
        "sources": {"files": _FILES | {"setup.py": _SETUP, "fixed/__init__.py": ""}},
    },
    "from-source": {"from_source": {"jni": True}},
}


class Outputs(BaseModel):
    """What one fixed build gave."""

    kind: str
    revision: int
    key: str
    artifacts: dict[str, str]


_RECORD = TypeAdapter(dict[str, Outputs])


class UnraisedRevisionError(Exception):
    def __init__(self, name, recorded, found):
        differing = {artifact for artifact, _ in recorded.artifacts.items() ^ found.artifacts.items()}
        super().__init__(
            f"The build {name} gives another {', '.join(sorted(differing))} than it did under the same cache key, so "
            f"farms would serve stale results. Raise the revision of {found.kind!r} in tffarm/model/kinds.py."
        )


def read_record(path=RECORD):
    return _RECORD.validate_json(path.read_bytes()) if path.exists() else {}


def record(name, found, path=RECORD):
    """Store what a build gave, unless the record has other artifacts under the same key."""
    known = read_record(path)
    require_same_artifacts(name, known.get(name), found)
    path.write_text(json.dumps(_RECORD.dump_python(known | {name: found}), indent=2, sort_keys=True) + "\n")


def require_same_artifacts(name, recorded, found):
    if recorded and recorded.key == found.key and recorded.artifacts != found.artifacts:
        raise UnraisedRevisionError(name, recorded, found)


@contextmanager
def fixed_farm(folder):
    with serve(folder / "data", **miniature_setting(folder)) as farm:
        yield farm


def build_fixed(farm, name):
    if name == "wheel":
        return succeeded(farm.client.wheels([build_fixed(farm, "op")], version="1.0")[0])
    return succeeded(farm.client.build({"tensorflow": "2.19.1"} | (QUICK | SLOW)[name]))


def outputs_of(farm, name):
    build = build_fixed(farm, name)
    with closing(sqlite3.connect(farm.data_dir / DATABASE_FILE)) as database:
        (key,) = database.execute("SELECT key FROM builds WHERE id = ?", [build.id]).fetchone()
    with TemporaryDirectory() as folder:
        artifacts = {one.name: _content_digest(farm.client.download(one, folder)) for one in build.artifacts}
    return Outputs(kind=build.kind, revision=KINDS[build.kind].revision, key=key, artifacts=artifacts)


def _content_digest(path):
    """Digest a file, or what an archive holds: compressed bytes may vary with the machine's zlib and processor."""
    if path.suffix == ".whl":
        with ZipFile(path) as wheel:
            members = [(one.filename, one.external_attr, one.date_time, wheel.read(one)) for one in wheel.infolist()]
        return hashlib.sha256(repr(members).encode()).hexdigest()
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def main(names):
    refusals = []
    with own_folders(), TemporaryDirectory() as folder, fixed_farm(Path(folder)) as farm:
        for name in names or QUICK | SLOW:
            try:
                record(name, outputs_of(farm, name))
            except UnraisedRevisionError as error:
                refusals.append(f"Not recorded. {error}")
    return "\n".join(refusals) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
