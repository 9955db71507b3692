"""Recognising a library that was built with a sanitizer, and telling its user how to run it."""

import posixpath
import re
import shlex

from tffarm.linkcheck.report import Finding, LinkCheck
from tffarm_worker.verify.binaries import artifacts_loaded_by

ASAN_OPTIONS = "detect_leaks=0"
"""Python and TensorFlow never free much of their memory, which would bury an op's own leaks."""


def asan_runtime(report: LinkCheck) -> str | None:
    """Return the artifact that a process must load first if it is to load this binary, or None if there is none."""
    return _runtime(report, "asan")


def how_to_run(report: LinkCheck, *, is_cuda_build: bool) -> Finding | None:
    """Return the note with the line that runs a sanitized library, or None for an ordinary one."""
    asan, ubsan = asan_runtime(report), _runtime(report, "ubsan")
    names = []
    settings: dict[str, str] = {}
    if asan:
        names.append("AddressSanitizer")
        # CUDA's driver maps memory in the gap that the runtime otherwise protects.
        options = f"{ASAN_OPTIONS}:protect_shadow_gap=0" if is_cuda_build else ASAN_OPTIONS
        # oneDNN's allocator cuts large tensors from one block, within which no overflow can be seen.
        settings |= {"LD_PRELOAD": f"./{asan}", "ASAN_OPTIONS": options, "TF_ENABLE_ONEDNN_OPTS": "0"}
    if ubsan:
        names.append("UBSan")
        settings["UBSAN_OPTIONS"] = "print_stacktrace=1"
    if not names:
        return None
    ending = ", and ends any process that has not loaded that runtime first" if asan else ""
    return Finding(
        code="sanitizer-build",
        severity="note",
        message=f"{report.path} is built with {' and '.join(names)}{ending}.",
        fix="In the folder of the artifacts, run a program that calls the op with this line. "
        "A fault is reported with its file and line.",
        snippet=" ".join([*(f"{name}={shlex.quote(value)}" for name, value in settings.items()), "python program.py"]),
    )


def _runtime(report: LinkCheck, name: str) -> str | None:
    loaded = sorted(artifacts_loaded_by(report))
    return next((path for path in loaded if re.fullmatch(rf"lib{name}\.so\.\d+", posixpath.basename(path))), None)
