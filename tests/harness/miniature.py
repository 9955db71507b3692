"""A miniature of TensorFlow's source tree, which the from-source recipe builds in seconds."""

from pathlib import Path

import tffarm_worker.bazel
from tests.harness.farms import REPOSITORY
from tests.harness.ops import tar_of

_TREE = REPOSITORY / "tests/integration/worker/recipes/miniature"
_SUPPLIED = Path(tffarm_worker.bazel.__file__).with_name("supplied")


def miniature_archive():
    """Return the source archive. The same files always give the same bytes."""
    files = {str(path.relative_to(_TREE)): path for path in _TREE.rglob("*")}
    files |= {f"third_party/{path.relative_to(_SUPPLIED)}": path for path in _SUPPLIED.glob("[br]*/**/*.bzl")}
    texts = {name: path.read_text() for name, path in files.items() if path.is_file() and path.suffix != ".pyc"}
    for name in [name for name in texts if name.startswith("third_party/")]:
        texts |= {str(Path(name).with_name("BUILD")): "", f"third_party/{name.split('/')[1]}/WORKSPACE": ""}
    return tar_of({f"tensorflow-x/{name}": text for name, text in sorted(texts.items())}).read()


def miniature_setting(folder):
    """Write the archive into a folder as the source of 2.19.1, and return the setting that makes a farm use it."""
    (folder / "2.19.1.tar").write_bytes(miniature_archive())
    return {"bazel_tensorflow_source": str(folder / "{version}.tar")}
