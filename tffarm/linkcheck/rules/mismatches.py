"""Symbols that TensorFlow spells differently: the binary was compiled with other settings, or for another release."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tffarm.linkcheck import names, tables
from tffarm.linkcheck.loader import Process, Unresolved
from tffarm.linkcheck.names import Difference
from tffarm.linkcheck.report import Finding
from tffarm.linkcheck.rules.linking import is_own
from tffarm.linkcheck.rules.wording import error, some, who
from tffarm.linkcheck.search import Library
from tffarm.linkcheck.tables.libraries import leaf
from tffarm.linkcheck.tables.tensorflow import cxx_standard

MAX_COMPARED = 300  # Each comparison scans a table of names.


@dataclass(frozen=True)
class Twin:
    """An export with the same qualified name as an unresolved symbol."""

    symbol: Unresolved
    library: Library
    name: str
    demangled: str
    differences: set[Difference] | None  # None: the parameters differ

    def differs_by(self, difference: Difference) -> bool:
        return difference in (self.differences or ())


def mismatches(process: Process, symbols: Sequence[Unresolved]) -> Iterator[Finding]:
    twins = [twin for symbol in symbols[:MAX_COMPARED] if (twin := _find_twin(process, symbol))]
    yield from _cxx11_abi([twin for twin in twins if twin.differs_by(Difference.CXX11_ABI)], process)
    twins = [twin for twin in twins if twin.library.provider == "tensorflow"]
    yield from _compiler([twin for twin in twins if twin.differences == set()], process)
    if not _abseil_evidence(process, symbols):  # Releases differ in their standard too.
        yield from _standard([twin for twin in twins if twin.differs_by(Difference.STANDARD)], process)
    yield from _release(twins, process, symbols)


def _find_twin(process: Process, symbol: Unresolved) -> Twin | None:
    fragment = names.fragment(symbol.name)
    if fragment is None:
        return None
    function, overload = names.without_parameters(symbol.demangled), None
    libraries = process.tensorflow if names.in_tensorflow_namespace(symbol.name) else process.checked
    for library in libraries:
        process.watch_clock()
        twins = []
        for name in library.binary.exports_containing(fragment) if library.binary else ():
            if names.fragment(name) == fragment and not _same_but_for_variant(name, symbol.name):
                demangled = names.demangle(name)
                if names.without_parameters(demangled) == function:
                    twins.append(Twin(symbol, library, name, demangled, names.differences(symbol.demangled, demangled)))
        if exact := [twin for twin in twins if twin.differences is not None]:
            return min(exact, key=lambda twin: len(twin.differences or ()))
        overload = overload or min(twins, key=lambda twin: abs(len(twin.name) - len(symbol.name)), default=None)
    return overload


def _same_but_for_variant(one: str, other: str) -> bool:
    """A constructor or destructor has up to three symbols, which demangle alike."""
    return re.sub(r"(?<=[CD])[012]", "", one) == re.sub(r"(?<=[CD])[012]", "", other)


def _example(twins: Sequence[Twin]) -> Twin:
    return min(twins, key=lambda twin: (len(twin.differences or ()), len(twin.demangled)))


def _cxx11_abi(twins: Sequence[Twin], process: Process) -> Iterator[Finding]:
    if not twins:
        return
    twin, symbols = _example(twins), [twin.symbol for twin in twins]
    theirs = int(twin.name.count("cxx11") > twin.symbol.name.count("cxx11"))
    provider = process.against.tensorflow if twin.library.provider == "tensorflow" else leaf(twin.library.name)
    yield error(
        "cxx11-abi-mismatch",
        f"{who([twin.symbol])} was compiled with _GLIBCXX_USE_CXX11_ABI={1 - theirs}, and {provider} with "
        f"_GLIBCXX_USE_CXX11_ABI={theirs}. It asks for `{twin.symbol.demangled}`, whose twin is `{twin.demangled}`.",
        f"Compile every file with -D_GLIBCXX_USE_CXX11_ABI={theirs}."
        if twin.library.provider == "tensorflow"
        else f"Compile both with the same value of -D_GLIBCXX_USE_CXX11_ABI: the one that TensorFlow has. "
        f"If {provider} cannot be rebuilt, call it through a C interface.",
        symbols,
    )


def _standard(twins: Sequence[Twin], process: Process) -> Iterator[Finding]:
    if not twins:
        return
    twin, tensorflow = _example(twins), process.against.tensorflow
    if twin.demangled.count("absl::") < twin.symbol.demangled.count("absl::"):
        ours, flag = "a standard before C++17", "-std=c++17"
    else:
        standard = cxx_standard(tensorflow.version) if tensorflow and tensorflow.version else 14
        ours, flag = "C++17 or later", f"-std=c++{min(standard, 14)}"
    yield error(
        "cxx-standard-mismatch",
        f"{who([twin.symbol])} was compiled as {ours}, and {tensorflow} was not. From C++17, Abseil's string_view and "
        f"optional are the standard library's. It asks for `{twin.symbol.demangled}`, and TensorFlow has "
        f"`{twin.demangled}`.",
        f"Compile every file with {flag}.",
        [twin.symbol for twin in twins],
    )


def _compiler(twins: Sequence[Twin], process: Process) -> Iterator[Finding]:
    if not twins:
        return
    twin = _example(twins)
    # Clang 18 began to mangle the type of a template's value parameter, as `Tn`. gcc does not.
    ours, theirs = twin.symbol.name.count("Tn"), twin.name.count("Tn")
    if theirs > ours:
        fix = "Compile with clang 18 or later, without -fclang-abi-compat. For nvcc, move the call to a .cc file."
    elif ours > theirs:
        fix = "Add -fclang-abi-compat=17, or compile with gcc or with clang 17."
    else:
        fix = "Compile with the compiler that built TensorFlow."
    yield error(
        "compiler-mismatch",
        f"{who([twin.symbol])}{_built_by(twin.symbol.importer)} and {process.against.tensorflow}"
        f"{_built_by(twin.library)} mangle the template `{twin.demangled}` differently: "
        f"{twin.symbol.name} against {twin.name}.",
        fix,
        [twin.symbol for twin in twins],
    )


def _built_by(library: Library) -> str:
    """Start-up files from gcc end up in what clang builds, so clang's name counts first."""
    comments = " ".join(library.binary.compilers if library.binary else ())
    if match := re.search(r"clang version (\d+)", comments):
        return f" (clang {match[1]})"
    versions = re.findall(r"GCC: \([^)]{0,200}\) (\d{1,3})", comments)
    return f" (gcc {max(map(int, versions))})" if versions else ""


def _abseil_evidence(process: Process, symbols: Sequence[Unresolved]) -> tuple[str | None, str | None] | None:
    """The Abseil namespaces of the binary and of TensorFlow, if they differ."""
    if not (process.framework and process.framework.binary):
        return None
    theirs = process.framework.binary.abseil_namespace
    wanted = [symbol for symbol in symbols if names.in_tensorflow_namespace(symbol.name)]
    # TensorFlow's own functions are the best witnesses: a project may use another Abseil for itself.
    for symbol in sorted(wanted, key=lambda symbol: symbol.demangled.startswith("absl::")):
        if "absl::" in symbol.demangled:
            match = names.ABSEIL_NAMESPACE.search(symbol.demangled)
            ours = match[0] if match else None
            return (ours, theirs) if ours != theirs else None
    ours = process.binary.abseil_namespace
    return (ours, theirs) if wanted and ours and ours != theirs else None


def _release(twins: Sequence[Twin], process: Process, symbols: Sequence[Unresolved]) -> Iterator[Finding]:
    tensorflow, abseil = process.against.tensorflow, _abseil_evidence(process, symbols)
    changed = [twin for twin in twins if twin.differences is None]
    if not (abseil or changed):
        return
    with_twin = {twin.symbol for twin in twins}
    absent = [symbol for symbol in symbols if symbol not in with_twin and not is_own(process, symbol)]
    release_causes = {Difference.ABSEIL, Difference.STANDARD} if abseil else {Difference.ABSEIL}
    renamed = [twin.symbol for twin in twins if release_causes & (twin.differences or set())]
    found = [*renamed, *(twin.symbol for twin in changed), *absent]
    if not found:
        return

    evidence, fix = [], f"Build it again against {tensorflow}"
    if abseil:
        ours, theirs = (namespace or "none" for namespace in abseil)
        evidence.append(f"Its Abseil namespace is {ours}, and TensorFlow's is {theirs}.")
        if fits := tables.load("tensorflow")["abseil"].get(ours):
            evidence.append(f"It likely fits TensorFlow {fits}.")
            fix += f", or run it with TensorFlow {fits}"
    if changed:
        twin = _example(changed)
        evidence.append(f"A signature has changed: `{twin.symbol.demangled}` is `{twin.demangled}` here.")
    if absent:
        evidence.append(f"This release does not export {some(absent)}.")
    message = f"{who(found)} was built for another TensorFlow than {tensorflow}. {' '.join(evidence)}"
    yield error("tensorflow-version-mismatch", message, f"{fix}.", found)
