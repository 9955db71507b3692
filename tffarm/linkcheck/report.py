"""What a link check found. The terminal, the API and the stored builds all hold this one report."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, Field

# Part of every build's cache key. Raise it when the same binary can get another report.
REVISION = 2

Verdict = Literal["pass", "warn", "fail"]
Severity = Literal["error", "warning", "note"]
Format = Literal["ELF", "Mach-O", "PE"]
Provider = Literal["tensorflow", "bundled", "installed", "system", "cuda", "missing"]


class Finding(BaseModel, frozen=True):
    """One cause and its fix. `symbols` are the ones that it accounts for, as the binary spells them."""

    code: str
    severity: Severity
    message: str
    fix: str
    symbols: list[str] = []


class CheckTarget(BaseModel, frozen=True):
    """What the binary was checked against. `location` is set for a real place, and never for a release."""

    platform: str
    tensorflow: str | None = None
    distribution: str | None = None
    location: str | None = None
    cuda: str | None = None
    gpu: str | None = None
    os: str | None = None


class Dependency(BaseModel, frozen=True):
    """A library that gets loaded, listed once, under the first binary that asks for it.

    `bundled` was found through a run path and `installed` on the checking machine. `system` and `cuda` were not
    looked for: the machine that runs the binary must have them. `needed_by` is another dependency's `name`, or null
    for the checked binary.
    """

    name: str
    provider: Provider
    path: str | None = None
    needed_by: str | None = None


class UnresolvedSymbol(BaseModel, frozen=True):
    symbol: str
    demangled: str
    version: str | None = None
    needed_by: str | None = None


class Requirements(BaseModel, frozen=True):
    """The oldest runtime that will do for the binary and the libraries bundled with it."""

    glibc: str | None = None
    glibcxx: str | None = None
    cxxabi: str | None = None
    macos: str | None = None


class GpuCode(BaseModel, frozen=True):
    """The architectures for which a binary has kernels."""

    cubin: list[str] = []
    ptx: list[str] = []


class Op(BaseModel, frozen=True):
    name: str
    devices: list[str]
    kernels_only: bool = Field(default=False, exclude_if=lambda kernels_only: not kernels_only)
    """The op is TensorFlow's or another library's, and this one adds kernels to it."""


class LoadTest(BaseModel, frozen=True):
    status: Literal["passed", "failed", "not-run"]
    reason: str | None = None
    ops: list[Op] = []


class LinkCheck(BaseModel, frozen=True):
    path: str
    verdict: Verdict
    target: CheckTarget
    format: Format
    architecture: str
    soname: str | None = None
    search_paths: list[str] = []
    cxx11_abi: bool | None = None
    tensorflow_abi: dict[str, str] | None = None
    """The fingerprint of the TensorFlow that it was built for. Empty if any will do, and None if it does not say."""
    requires: Requirements = Requirements()
    gpu_code: GpuCode = GpuCode()
    dependencies: list[Dependency] = []
    unresolved: list[UnresolvedSymbol] = []
    findings: list[Finding] = []
    load_test: LoadTest = LoadTest(status="not-run", reason="a link check reads files and never runs them")

    def with_load_test(self, load_test: LoadTest) -> Self:
        verdict = "fail" if load_test.status == "failed" else verdict_of(self.findings)
        return self.model_copy(update={"load_test": load_test, "verdict": verdict})


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    severities = {finding.severity for finding in findings}
    return "fail" if "error" in severities else "warn" if "warning" in severities else "pass"
