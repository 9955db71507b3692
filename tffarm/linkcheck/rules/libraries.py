"""Libraries that the loader would not find, or would find in the wrong version."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tffarm.linkcheck import names, tables
from tffarm.linkcheck.formats.facts import Binary
from tffarm.linkcheck.loader import Process, Unresolved
from tffarm.linkcheck.report import Finding
from tffarm.linkcheck.rules.wording import error, listing, needs
from tffarm.linkcheck.search import Candidate, Library
from tffarm.linkcheck.tables.cuda import toolkits_with
from tffarm.linkcheck.tables.libraries import TENSORFLOW_LIBRARY, known_library, leaf, link_flag, split_version
from tffarm.linkcheck.tables.systems import runtime_version

Relative = tuple[Candidate, Binary]  # the same library under another name or version


def missing_libraries(process: Process, symbols: Sequence[Unresolved]) -> Iterator[Finding]:
    for library in process.missing:
        relatives = _relatives(process, library)
        own = [symbol for symbol in symbols if _would_define(process, library, relatives, symbol)]
        yield (
            _obstructed(library, own)
            or _missing_symlink(process, library, relatives, own)
            or _other_tensorflow(process, library, own)
            or _other_cuda(library, relatives, own)
            or _not_found(process, library, relatives, own)
        )


def _relatives(process: Process, library: Library) -> list[Relative]:
    stem, found = split_version(library.name)[0], {}
    for place in library.searched:
        process.watch_clock()
        with suppress(OSError):
            for path in sorted(place.path.parent.iterdir()) if place.path and process.may_read(place) else ():
                if path.name != leaf(library.name) and split_version(path.name)[0] == stem:
                    candidate = replace(place, path=path, shown=f"{place.shown.rpartition('/')[0]}/{path.name}")
                    real = os.path.realpath(path)
                    if real not in found and isinstance(binary := process.open(candidate), Binary):
                        found[real] = (candidate, binary)
    return list(found.values())


def _would_define(process: Process, library: Library, relatives: Sequence[Relative], symbol: Unresolved) -> bool:
    process.watch_clock()
    if symbol.wanted.library:
        return symbol.wanted.library == library.name
    if TENSORFLOW_LIBRARY.match(leaf(library.name)):
        return names.in_tensorflow_namespace(symbol.name) or _in_tensorflow(process, symbol)
    if known := known_library(library.name):
        return known.defines(symbol.name)
    return any(binary.defines(symbol.name) for _, binary in relatives)


def _in_tensorflow(process: Process, symbol: Unresolved) -> bool:
    return any(library.binary and library.binary.defines(symbol.name) for library in process.tensorflow)


def _obstructed(library: Library, symbols: Sequence[Unresolved]) -> Finding | None:
    if not (obstacle := library.obstacle):
        return None
    return error(
        "library-not-found",
        f"{needs(library)}. The loader comes to {obstacle.shown}, cannot load it, and looks no further: "
        f"{obstacle.remark}.",
        f"Put the real library in the place of {obstacle.shown}, or remove that file.",
        symbols,
    )


def _missing_symlink(
    process: Process, library: Library, relatives: Sequence[Relative], symbols: Sequence[Unresolved]
) -> Finding | None:
    name, version = leaf(library.name), split_version(library.name)[1]
    for candidate, binary in relatives:
        if version and leaf(binary.soname or "") != name:
            continue
        if not all(binary.defines(symbol.name) or _in_tensorflow(process, symbol) for symbol in symbols):
            continue
        folder, _, file = candidate.shown.rpartition("/")
        if folder.startswith(("$", "@")):
            inside = folder.partition("/")[2]
            command = (
                f"In the folder of {leaf(process.root.name)}, run `ln -s {_words(file, str(Path(inside, name)))}`."
            )
        else:
            command = f"Run `ln -s {_words(file, f'{folder}/{name}')}`."
        relink = "" if version else f" Or link again with `{link_flag(file)}`, which records the versioned name."
        message = f"{needs(library)}. {folder} has that library only as {file}."
        return error("missing-symlink", message, command + relink, symbols)
    return None


def _words(*words: str) -> str:
    return shlex.join(words)


def _other_tensorflow(process: Process, library: Library, symbols: Sequence[Unresolved]) -> Finding | None:
    stem, version = split_version(library.name)
    theirs = next((other.name for other in process.tensorflow if split_version(other.name)[0] == stem), None)
    if theirs is None or split_version(theirs)[1].partition(".")[0] == version.partition(".")[0]:
        return None
    tensorflow, fits = process.against.tensorflow, tables.load("tensorflow")["sonames"].get(version)
    if version == "2" and process.binary.abseil_namespace:
        fits = tables.load("tensorflow")["abseil"].get(process.binary.abseil_namespace, fits)
    return error(
        "tensorflow-version-mismatch",
        f"{needs(library)}, but {tensorflow} has {theirs}." + (f" It likely fits TensorFlow {fits}." if fits else ""),
        f"Build it again against {tensorflow}" + (f", or run it with TensorFlow {fits}." if fits else "."),
        symbols,
    )


def _other_cuda(library: Library, relatives: Sequence[Relative], symbols: Sequence[Unresolved]) -> Finding | None:
    known = known_library(library.name)
    if not (relatives and known and known.provider == "cuda") or known.driver:
        return None
    found = [f"{candidate.shown}{_from_toolkit(binary.soname or candidate.shown)}" for candidate, binary in relatives]
    message = f"{needs(library)}{_from_toolkit(library.name)}. What is there is {listing(found)}."
    return error("cuda-version-mismatch", message, _install_cuda(library.name), symbols)


def _from_toolkit(soname: str) -> str:
    return f", from {toolkits}" if (toolkits := toolkits_with(soname)) else ""


def _install_cuda(soname: str) -> str:
    return (
        f"Install {toolkits_with(soname) or soname} and put its library folder on LD_LIBRARY_PATH, or use a build for "
        "the CUDA that you have. A symbolic link to another version does not work."
    )


def _not_found(
    process: Process, library: Library, relatives: Sequence[Relative], symbols: Sequence[Unresolved]
) -> Finding:
    known = known_library(library.name)
    if known and known.driver:
        return error(
            "library-not-found",
            f"{needs(library)}, the NVIDIA driver, which this machine lacks. This is no problem with TensorFlow.",
            "Install the driver, or start the container with `--gpus all`. The CUDA toolkit does not include it.",
            symbols,
        )
    places = [
        place.shown.rpartition("/")[0] + (f" ({place.remark})" if place.remark else "") for place in library.searched
    ]
    places = list(dict.fromkeys(place.strip() for place in places if place))
    message = f"{needs(library)}{_from_toolkit(library.name)}, which was not found."
    if library.parent and library.parent.binary and not (library.parent.binary.rpath or library.parent.binary.runpath):
        kind = "LC_RPATH" if process.binary.format == "Mach-O" else "run path"
        message += f" {leaf(library.parent.name)} has no {kind}."
    if places:
        message += f" Looked in: {listing(places, 12)}."
    if relatives:
        message += f" Another version is there: {listing([candidate.shown for candidate, _ in relatives])}."
    fix = _install_cuda(library.name) if known and known.provider == "cuda" else _how_to_find(process, library)
    return error("library-not-found", message, fix, symbols)


def _how_to_find(process: Process, library: Library) -> str:
    name, asker = leaf(library.name), library.parent or process.root
    file, macos = shlex.quote(leaf(asker.name)), process.binary.format == "Mach-O"
    nearby = _nearby(process, asker, name)
    folder = ("@loader_path" if macos else "$ORIGIN") + ("" if nearby in (None, ".") else f"/{nearby}")
    if macos and library.name.startswith("@rpath/"):
        mend = f"link with `-Wl,-rpath,{folder}`, or run `install_name_tool -add_rpath {folder} {file}`"
    elif macos:
        mend = f"run `install_name_tool -change {_words(library.name, f'{folder}/{name}')} {file}`"
    elif "/" in library.name:
        mend = f"run `patchelf --replace-needed {_words(library.name, name)} --add-rpath '{folder}' {file}`"
    else:
        mend = f"link with `-Wl,-rpath,'{folder}'`, or run `patchelf --add-rpath '{folder}' {file}`"
    is_searched = any(place.shown == f"{folder}/{name}" for place in library.searched)
    beside = f"{name} beside {file}" + ("" if is_searched else f", and {mend}")
    if nearby:
        return f"{name} is in {folder}, where the loader does not look. To make it look there, {mend}."
    if split_version(name)[0] == "libtensorflow":
        return f"Wheels do not have it: `tffarm get libtensorflow.tar.gz` does. Put {beside}."
    if TENSORFLOW_LIBRARY.match(name) and process.against.tensorflow is None:
        return f"For an op, check with --tensorflow VERSION. Otherwise put {beside}."
    variable = "DYLD_LIBRARY_PATH" if macos else "LD_LIBRARY_PATH"
    return f"Put {beside}. Or install it where it runs, and name its folder in {variable}."


def _nearby(process: Process, asker: Library, name: str) -> str | None:
    """The folder, relative to the asker's, where the library lies unseen."""
    if asker.path is None or asker.provider != "bundled":
        return None
    paths = [asker.path.parent / folder / name for folder in (".", "lib")]
    if process.confine_to:
        paths += [Path(folder, name) for folder, _, files in os.walk(process.confine_to) if name in files]
    for path in paths:
        if isinstance(process.open(Candidate(name, path)), Binary):
            return os.path.relpath(path.parent.resolve(), asker.path.parent.resolve())
    return None


def missing_versions(process: Process, symbols: Sequence[Unresolved]) -> Iterator[Finding]:
    """The loader refuses a library that lacks a symbol version, whatever its file is called."""
    for asker in process.libraries:
        for name, versions in asker.binary.versions_needed.items() if asker.binary else ():
            process.watch_clock()
            library = asker.needs.get(name)
            if not (library and library.binary and library.binary.versions_defined):
                continue
            if lacking := [version for version in versions if version not in library.binary.versions_defined]:
                own = [symbol for symbol in symbols if symbol.importer is asker and symbol.wanted.version in lacking]
                yield _missing_version(process, replace(library, name=name, parent=asker), library.binary, lacking, own)


def _missing_version(
    process: Process, library: Library, binary: Binary, lacking: Sequence[str], symbols: Sequence[Unresolved]
) -> Finding:
    message = f"{needs(library)} with the version {listing(lacking)}, which {library.shown} lacks."
    known = known_library(library.name)
    if known and known.provider == "cuda":
        actual = binary.soname or library.name
        message += f" That file is {actual}{_from_toolkit(actual)}."
        return error("cuda-version-mismatch", message, _install_cuda(library.name), symbols)
    if library.provider == "tensorflow":
        return error("tensorflow-version-mismatch", message, f"Build it against {process.against.tensorflow}.", symbols)
    if symbols:
        message += f" It is for {listing([f'`{symbol.demangled}`' for symbol in symbols], 3)}."
    if runtime_version(lacking[0]):
        fix = f"Build it with an older compiler and sysroot, as tffarm does, or run it with a newer {library.name}."
        return error("runtime-too-old", message, fix, symbols)
    return error("symbol-version-missing", message, f"Use the {library.name} that it was linked against.", symbols)
