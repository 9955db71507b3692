"""The rule for a library compiled for a TensorFlow build with other object layouts, even if its symbols resolve."""

from collections.abc import Iterator, Sequence

from tffarm.linkcheck import names
from tffarm.linkcheck.formats.facts import Binary
from tffarm.linkcheck.formats.stamp import Stamp
from tffarm.linkcheck.loader import Process, Unresolved
from tffarm.linkcheck.report import Finding
from tffarm.linkcheck.rules.wording import error, name_symbols
from tffarm.linkcheck.tables.libraries import basename
from tffarm.op_loader.fingerprint import BUILT_IN, Fingerprint, differences, read_fingerprint


def other_build(process: Process, symbols: Sequence[Unresolved]) -> Iterator[Finding]:
    cxx_users = [(lib, lib.binary) for lib in process.checked if lib.binary and lib.binary.uses_tensorflow_cxx]
    found = _fingerprint(process) if cxx_users else None
    if not found:
        return
    for library, binary in cxx_users:
        name = basename(library.name)
        unresolved = [one for one in symbols if one.importer is library and names.in_tensorflow_namespace(one.name)]
        if binary.stamp:
            yield from _by_stamp(process, name, binary.stamp, found, unresolved)
        elif found["protobuf"] != BUILT_IN:
            yield from _by_evidence(process, name, binary, found, unresolved)


def _fingerprint(process: Process) -> Fingerprint | None:
    framework = process.framework
    try:
        return read_fingerprint(framework.path) if framework and framework.path else None
    except ValueError:
        return None


def _how_to_rebuild(process: Process) -> str:
    tensorflow = process.against.tensorflow
    if tensorflow and tensorflow.distribution == "conda-forge":
        return "build it with `--distribution conda-forge`, or with `tffarm build --against ENVIRONMENT`"
    return "build it for this one, with `tffarm build --against ENVIRONMENT`"


def _by_stamp(
    process: Process, name: str, stamp: Stamp, found: Fingerprint, unresolved: Sequence[Unresolved]
) -> Iterator[Finding]:
    tensorflow, difference = process.against.tensorflow, differences(stamp.abi, found)
    # For another release, the unresolved symbols give the more specific diagnosis.
    if not (tensorflow and difference) or (process.unresolved and stamp.tensorflow != tensorflow.version):
        return
    yield error(
        "tensorflow-build-mismatch",
        f"{name} was compiled for a build of TensorFlow {stamp.tensorflow} with another ABI than this {tensorflow}. "
        f"{difference} Even if it loads, it can crash or compute wrong values.",
        f"Use the TensorFlow that it was built for, which is pip's {stamp.tensorflow} unless the build named another. "
        f"Or {_how_to_rebuild(process)}.",
        unresolved,
    )


def _by_evidence(
    process: Process, name: str, binary: Binary, found: Fingerprint, unresolved: Sequence[Unresolved]
) -> Iterator[Finding]:
    """Judge a library with no stamp against a TensorFlow with a shared libprotobuf, which conda's has and pip's has
    not.
    """
    abseil = binary.abseil_namespaces
    protobuf = [symbol for symbol in unresolved if "6google8protobuf" in symbol.name]
    if found["Abseil"] in abseil or found["protobuf"] in map(basename, binary.needed):
        return
    unlike_pip = f"This {process.against.tensorflow} is not pip's build: it uses {found['protobuf']}"
    if abseil or protobuf:
        evidence = (
            f"its Abseil is {abseil[0]}, not {found['Abseil']}" if abseil else f"it needs {name_symbols(protobuf)}"
        )
        yield error(
            "tensorflow-build-mismatch",
            f"{unlike_pip}. {name} was compiled for another build: {evidence}. "
            "Even if it loads, it can crash or compute wrong values.",
            f"Use the TensorFlow that it was built for, or {_how_to_rebuild(process)}.",
            unresolved,
        )
    else:
        yield Finding(
            code="tensorflow-build-unknown",
            severity="warning",
            message=f"{unlike_pip}, and {name} does not show which build it was compiled for. "
            "If that was pip's, it loads and can then crash or compute wrong values.",
            fix=f"Nothing, if it was compiled against this installation. Otherwise {_how_to_rebuild(process)}.",
        )
