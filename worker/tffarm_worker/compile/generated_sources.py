"""Generating C++ from an op's .proto files, in the build's sandbox.

Each generated file is put beside its .proto, in the sandbox and in the source tree. From there on it is a source like
any other, so the caches and the diagnostics need to know nothing of protoc.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.version import Version

from tffarm.disk.tar import Link
from tffarm.errors import InvalidInputError
from tffarm.model.plan import LibraryPlan
from tffarm.sources.protos import Protos, follow_imports, generated_from
from tffarm.sources.tree import SourceTree
from tffarm.targets.packages import pinned_sets
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.failures import failed_to_compile
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.descriptors import descriptor_set
from tffarm_worker.toolchain.protoc import prepare_protoc, protobuf_version

_INPUTS, _OUTPUTS, _DESCRIPTORS = "protoc/in", "protoc/out", "protoc/tensorflow.pb"
_FIRST_WITH_DESCRIPTORS_AND_FILES = Version("3.7")
_LOCATED = re.compile(rf"^(?:{_INPUTS}/)?(.+?\.proto)(:\d+:\d+)?: (warning: )?", re.MULTILINE)


def generate_sources(
    tools: BuildTools, shell: Shell, tree: SourceTree, release: UnpackedRelease, libraries: Sequence[LibraryPlan]
) -> list[str]:
    """Add the code of the libraries' .proto files to the sources. Return the folders to search for its headers."""
    paths = [unit.proto for library in libraries for unit in library.units if unit.proto]
    if not paths:
        return []
    include_dirs = list(dict.fromkeys(folder for library in libraries for folder in library.include_dirs))
    protos = follow_imports(tree, paths, include_dirs)
    with TemporaryDirectory() as scratch:
        _run_protoc(tools, shell, release, protos, Path(scratch))
        outputs = {
            generated_from(path, suffix): f"{_OUTPUTS}/{generated_from(name, suffix)}"
            for path, name in protos.names.items()
            for suffix in (".h", ".cc")
        }
        copies = {path: Path(scratch, str(number)) for number, path in enumerate(outputs)}
        shell.copy_out({outputs[path]: copy for path, copy in copies.items()})
        shell.copy_into({f"{SOURCES}/{path}": copy for path, copy in copies.items()})
        for stale in [path for path, _ in tree.outline() if path in copies]:
            tree.remove(stale)
        for path, copy in copies.items():
            with copy.open("rb") as content:
                tree.add_file(path, content, copy.stat().st_size)
    return [f"./{folder}" for folder in protos.include_dirs if folder != "."]


def _run_protoc(tools: BuildTools, shell: Shell, release: UnpackedRelease, protos: Protos, scratch: Path) -> None:
    version, protoc = protobuf_version(release), prepare_protoc(tools, release)
    if not (version and protoc):
        raise InvalidInputError(
            f"TensorFlow {release.version} has protobuf {version or 'without its headers'}, and the farm has protoc "
            f"only for {', '.join(pinned_sets('protoc'))}. Send the .pb.cc and .pb.h files in place of the .proto."
        )
    tools.journal.progress(f"Generating C++ from {', '.join(protos.names)} with protoc {version}")
    files: dict[str, str | Path | Link] = {
        f"{_INPUTS}/{name}": Link(str(shell.work / SOURCES / path)) for path, name in protos.names.items()
    }
    command = [str(tools.path(protoc)), f"--proto_path={_INPUTS}", f"--cpp_out={_OUTPUTS}", *files]
    if descriptors := descriptor_set(release, protos.outside):
        if Version(version) < _FIRST_WITH_DESCRIPTORS_AND_FILES:
            raise InvalidInputError(
                f"A .proto imports one of TensorFlow's own. TensorFlow {release.version} does not ship those, and its "
                f"protoc {version} cannot take them from the library. That needs TensorFlow 1.14 or newer."
            )
        files[_DESCRIPTORS] = copy = scratch / "descriptors"
        copy.write_bytes(descriptors)
        command.append(f"--descriptor_set_in={_DESCRIPTORS}")
    shell.copy_into(files | {f"{_OUTPUTS}/.keep": ""})
    printed = bytearray()
    outcome = shell.run(["sh", "-c", '"$@" 2>&1', "sh", *command], stdout=printed.extend)
    output = _as_a_compiler_says(printed.decode(errors="replace"), protos)
    tools.journal.write(output)
    if not outcome.succeeded:
        blamed = [path for path in protos.names if f"\n{path}:" in f"\n{output}"] or list(protos.names)
        raise failed_to_compile(dict.fromkeys(blamed, "") | {blamed[0]: output}, release.version)


def _as_a_compiler_says(output: str, protos: Protos) -> str:
    """Rewrite protoc's messages with the paths of the tree, and with the severity that it leaves out of an error."""
    paths = {name: path for path, name in protos.names.items()}
    return _LOCATED.sub(lambda at: f"{paths.get(at[1], at[1])}{at[2] or ''}: {at[3] or 'error: '}", output)
