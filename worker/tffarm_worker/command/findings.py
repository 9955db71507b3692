"""The findings of a build by a project's own build system."""

import re
from collections.abc import Iterator, Sequence

from tffarm.linkcheck.report import Finding
from tffarm.model.flag_warnings import overridden_flag
from tffarm_worker.command.wrapper.events import Event

_MOST_NAMED = 10
_MAX_CHARACTERS = 500
_NO_PROGRAM = re.compile(
    r"(?:: |^)([^\s:]{1,200}): (?:command not found|cannot execute: required file not found|bad interpreter)"
    r"|^(?:g?make(?:\[\d+\])?|\S{0,200}env|\S{1,200}: line \d+): ['‘]?([^\s:'’]{1,200})['’]?: No such file or",  # noqa: RUF001
    re.MULTILINE,
)
_NO_CUDA = re.compile(r"Failed to find nvcc|No CMAKE_CUDA_COMPILER could be found|Could NOT find CUDA\b")
_NO_NETWORK = re.compile(
    r"Could(?: not|n't) resolve host|failure in name resolution|Name or service not known|Network is unreachable"
    r"|No matching distribution found|Could not find suitable distribution"
)
_ADD_A_PROGRAM = "Correct the path or the script's `#!` line, or add the program's conda-forge package to `packages`."
_SET_CUDA = 'Set `cuda` to "auto" or a version.'


def correction(event: Event) -> Finding | None:
    """Return the warning for something that the wrapper put right, or None for any other event."""
    text = event.subject[:_MAX_CHARACTERS]
    match event.kind:
        case "flag-overridden":
            return overridden_flag(text)
        case "path-replaced":
            fix = "Nothing. To build elsewhere too, take the path from `tf.sysconfig` or from CUDA_HOME."
            return Finding(code="path-replaced", severity="warning", message=text, fix=fix)
        case "library-added":
            fix = "Nothing. To build elsewhere too, add that library to the end of the link line."
            return Finding(code="library-added", severity="warning", message=f"{text} The farm added it.", fix=fix)
        case "old-object":
            return Finding(
                code="prebuilt-file-kept",
                severity="warning",
                message=f"{text} came with the sources, and was linked without being compiled again.",
                fix="If it is left from an earlier build, delete it: it may be for another TensorFlow or CUDA.",
            )
    return None


def causes(output: str, *, has_cuda: bool) -> Iterator[Finding]:
    """Yield what a failed command's output shows that the sandbox lacked."""
    yield from missing_programs(output)
    if not has_cuda and _NO_CUDA.search(output):
        yield _program_not_found("nvcc")
    if needs_network(output):
        yield Finding(
            code="network-needed",
            severity="error",
            message="The command tried to download something, and the sandbox has no network.",
            fix="Put the files among the sources, or name a conda-forge package in `packages`.",
        )


def needs_network(output: str) -> bool:
    return bool(_NO_NETWORK.search(output))


def missing_programs(output: str, how_to_add: str = _ADD_A_PROGRAM) -> list[Finding]:
    names = dict.fromkeys(first or second for first, second in _NO_PROGRAM.findall(output))
    return [_program_not_found(name, how_to_add) for name in list(names)[:_MOST_NAMED]]


def failure_ignored(what: str) -> Finding:
    return Finding(
        code="failure-ignored",
        severity="warning",
        message=f"The command reported success, although a step failed: {what[:_MAX_CHARACTERS]}",
        fix="Check that no library is missing. The log has the errors, and `set -e` stops a script at the first.",
    )


def line_endings_converted(paths: Sequence[str]) -> Finding:
    return Finding(
        code="line-endings-converted",
        severity="note",
        message=f"Windows line endings or a byte order mark were taken out of {listed(paths)}.",
        fix="Nothing. A shell or make would misread them.",
    )


def libraries_untouched(paths: Sequence[str]) -> Finding:
    return Finding(
        code="prebuilt-file-kept",
        severity="note",
        message=f"The command did not make these libraries of the sources, so they are no artifacts: {listed(paths)}.",
        fix="If it should make one, delete that file: the build system may take it for up to date.",
    )


def copy_left_out(path: str, kept: str) -> Finding:
    message = f"{path} is left out, since it is a copy of {kept}."
    return Finding(code="output-left-out", severity="note", message=message, fix="To choose, set `artifacts`.")


def probes_left_out(paths: Sequence[str]) -> Finding:
    message = f"These seem to be a setup.py's trials of the compiler, and are left out: {listed(paths)}."
    return Finding(code="output-left-out", severity="note", message=message, fix="To choose, set `artifacts`.")


def not_binaries(paths: Sequence[str]) -> Finding:
    return Finding(
        code="output-left-out",
        severity="warning",
        message=f"Only shared libraries and programs are delivered, so these are left out: {listed(paths)}.",
        fix="Narrow `artifacts`.",
    )


def listed(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(path[:300] if path.isprintable() else ascii(path[:300]) for path in paths[:_MOST_NAMED]) + more


def _program_not_found(path: str, how_to_add: str = _ADD_A_PROGRAM) -> Finding:
    name = path.rpartition("/")[2]
    if name == "nvcc":
        fix = f"{_SET_CUDA} nvcc is then on the PATH, and in /usr/local/cuda/bin."
    elif re.fullmatch(r"(python|pip)[\d.]+", name):
        fix = "Call it as python or python3. `python` in the request chooses the version, from 3.6 on."
    elif name in ("sudo", "apt", "apt-get", "yum", "conda", "wget", "curl"):
        fix = "Leave that step out: the sandbox has no root user and no network. `packages` installs from conda-forge."
    else:
        fix = how_to_add
    message = f"The command calls {path}, which the sandbox cannot find or run."
    return Finding(code="program-not-found", severity="error", message=message, fix=fix)
