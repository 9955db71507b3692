"""Rules for file layouts that pass this check, but can fail elsewhere. Their findings are notes."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from tffarm.linkcheck.formats.facts import Binary
from tffarm.linkcheck.loader import Process
from tffarm.linkcheck.report import Finding
from tffarm.linkcheck.rules.wording import listing
from tffarm.linkcheck.search import Candidate, Library, candidates
from tffarm.linkcheck.tables.libraries import basename, link_flag, split_version
from tffarm.linkcheck.target import Against


def search_path_needed(process: Process) -> Iterator[Finding]:
    environment, tensorflow = process.against.environment, process.against.tensorflow
    if environment and environment.is_folder:
        given = [library for library in process.libraries[1:] if environment.holds(library.path)]
        folder = str(given[0].path.parent) if given and given[0].path else ""
    elif tensorflow and process.binary.is_executable:
        folder, given = "TensorFlow's folder", [lib for lib in process.libraries if lib.provider == "tensorflow"]
    else:
        return
    # Would the binary's own run path find the library, without that folder on the search path?
    unreachable = [lib.name for lib in given if lib.parent is process.root and not _through_run_path(process, lib)]
    if unreachable:
        variable = "DYLD_LIBRARY_PATH" if process.binary.format == "Mach-O" else "LD_LIBRARY_PATH"
        yield Finding(
            code="search-path-needed",
            severity="note",
            message=f"No run path of {basename(process.root.name)} leads to {listing(unreachable)}. "
            f"This check took {folder} to be on the loader's path.",
            fix=f"Put it on {variable}, or link with -Wl,-rpath and that folder.",
        )


def bundled_tensorflow(process: Process) -> Iterator[Finding]:
    tensorflow = process.against.tensorflow
    if not (tensorflow and tensorflow.is_package):
        return
    for library in process.root.needs.values():
        copy = _through_run_path(process, library) if library.provider == "tensorflow" else None
        if copy and copy.path and library.path and not copy.path.samefile(library.path):
            yield Finding(
                code="bundled-tensorflow",
                severity="note",
                message=f"A copy of TensorFlow comes with it: {copy.shown}. The check used {tensorflow} instead, "
                "which is what the op has to work with.",
                fix="Leave TensorFlow out when repairing a wheel: auditwheel and delocate have --exclude.",
            )


def _through_run_path(process: Process, library: Library) -> Candidate | None:
    environment = process.against.environment
    bare = Against(
        platform=process.against.platform, environment=environment and replace(environment, folders=(), is_folder=False)
    )
    found = candidates(library.name, process.root, bare)
    return next((candidate for candidate in found if isinstance(process.open(candidate), Binary)), None)


def link_name_missing(process: Process) -> Iterator[Finding]:
    """Note a missing unversioned link: the loader needs only `libx.so.1`, but the linker's `-lx` needs `libx.so`."""
    tensorflow = process.against.tensorflow
    if tensorflow is None or tensorflow.is_package:
        return
    for library in process.tensorflow:
        stem = split_version(library.name)[0]
        link = tensorflow.folder / (stem + (".dylib" if library.name.endswith(".dylib") else ".so"))
        if not link.exists() and any(other.path == library.path for other in process.libraries):
            yield Finding(
                code="missing-symlink",
                severity="note",
                message=f"{tensorflow.folder} has {library.name} but no {link.name}. That is enough to run, "
                f"but linking with -l{stem.removeprefix('lib')} fails.",
                fix=f"Run `ln -s {shlex.join([library.name, str(link)])}`, or link with `{link_flag(library.name)}`.",
            )
