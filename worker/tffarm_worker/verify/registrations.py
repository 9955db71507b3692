"""Rules about what a build's libraries register with TensorFlow, alone and together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from tffarm.linkcheck.report import Finding
from tffarm.linkcheck.rules.wording import listing
from tffarm.linkcheck.tables.tensorflow import is_test_op
from tffarm_worker.verify.probe import Kernel, Trial

_ON_A_GPU = ("GPU", "DEFAULT")
_MAX_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class LoadedLibrary:
    name: str
    needs: frozenset[str]
    """The names of the libraries that are loaded with it."""
    uses_tensorflow: bool
    loaded: Trial
    """The trial that loaded it as tf.load_op_library does."""
    opened: Trial
    """The trial that opened it with dlopen."""


@dataclass(frozen=True, kw_only=True)
class Registrations:
    tensorflow: Trial
    libraries: Sequence[LoadedLibrary]
    together: Trial | None
    """The trial that loaded all the libraries in one process, or None if there is only one."""
    is_cuda_build: bool

    def findings(self, library: LoadedLibrary) -> list[Finding]:
        rules = [self._taken_name, self._test_op_name, self._nothing_registered, self._conflict]
        if self.tensorflow.lists_kernels:
            rules += [self._duplicates, self._collisions, self._unpaired, self._no_gpu_kernel]
        return [finding for rule in rules for finding in rule(library)]

    def _taken_name(self, library: LoadedLibrary) -> Iterator[Finding]:
        op = library.opened.taken_name
        if op in self.tensorflow.ops and not is_test_op(op):
            yield Finding(
                code="op-name-taken",
                severity="error",
                message=f"{library.name} defines the op {op}, and this TensorFlow has one of that name. "
                "TensorFlow would keep its own definition, and the two ops' kernels would get mixed.",
                fix=f"Rename the op, in REGISTER_OP and in each Name(...): My{op}, say, or Project>{op} from 2.1 on.",
            )

    def _test_op_name(self, library: LoadedLibrary) -> Iterator[Finding]:
        """The test ops are in the library that the probe loads only up to 2.11, so they are known by name."""
        if taken := {op for op in (*library.loaded.ops, library.opened.taken_name) if op and is_test_op(op)}:
            yield Finding(
                code="op-name-taken",
                severity="warning",
                message=f"{library.name} defines {_list(taken)}. TensorFlow's Python package uses that name for an op "
                "of its own tests and keeps its own definition, so yours cannot be called from Python.",
                fix="Rename the op, in REGISTER_OP and in each Name(...), unless only libtensorflow loads it.",
            )

    def _duplicates(self, library: LoadedLibrary) -> Iterator[Finding]:
        if twice := _overlapping(library.loaded.kernels):
            yield Finding(
                code="duplicate-kernel",
                severity="error",
                message=f"{library.name} registers more than one kernel for the same types of {_list(twice)}. "
                'A call would fail with "Multiple OpKernel registrations".',
                fix="Remove one, or give each its own TypeConstraint. Look for a copy of a file among the sources.",
            )

    def _collisions(self, library: LoadedLibrary) -> Iterator[Finding]:
        kernels = self._own_kernels(library)
        built_in = {op: self.tensorflow.kernels_of(op) for op in {k.op for k in kernels} & self.tensorflow.ops}
        colliding = {_label(kernel) for kernel in kernels if any(map(kernel.overlaps, built_in.get(kernel.op, [])))}
        if colliding:
            yield Finding(
                code="kernel-collision",
                severity="warning",
                message=f"{library.name} adds a kernel for {_list(colliding)} where TensorFlow has its own. "
                'Once it is loaded, such a call fails with "Multiple OpKernel registrations".',
                fix="To replace TensorFlow's kernel, give yours a .Priority(1). To stand beside it, a .Label(...).",
            )

    def _unpaired(self, library: LoadedLibrary) -> Iterator[Finding]:
        """Report ops without a kernel and kernels without an op. The two may be in different libraries of the build."""
        all_ops = self.tensorflow.ops.union(*(other.loaded.ops for other in self.libraries))
        with_kernels = {kernel.op for other in self.libraries for kernel in other.loaded.kernels}
        if ops := self._own_ops(library) - with_kernels:
            yield Finding(
                code="op-without-kernel",
                severity="warning",
                message=f"{library.name} defines {_list(ops)}, for which the build has no kernel. A call would fail.",
                fix="Add the file with its REGISTER_KERNEL_BUILDER, and check its Name(...) and any #if around it.",
            )
        if ops := {kernel.op for kernel in self._own_kernels(library)} - all_ops:
            yield Finding(
                code="kernel-without-op",
                severity="warning",
                message=f"{library.name} has a kernel for {_list(ops)}, an op that neither it nor TensorFlow has.",
                fix="Add the file with its REGISTER_OP, or correct the kernel's Name(...).",
            )

    def _no_gpu_kernel(self, library: LoadedLibrary) -> Iterator[Finding]:
        devices = {kernel.device for other in self.libraries for kernel in other.loaded.kernels}
        if self.is_cuda_build and (library.loaded.ops or library.loaded.kernels) and devices.isdisjoint(_ON_A_GPU):
            yield Finding(
                code="no-gpu-kernel",
                severity="warning",
                message=f"This CUDA build of {library.name} registers no GPU kernel, so nothing will run on the GPU.",
                fix="Look for an #if around its DEVICE_GPU kernels, and add that macro to `defines`. "
                "The farm sets only GOOGLE_CUDA.",
            )

    def _nothing_registered(self, library: LoadedLibrary) -> Iterator[Finding]:
        is_a_part = any(library.name in other.needs for other in self.libraries)
        is_empty = not (library.loaded.ops or library.loaded.kernels or library.opened.taken_name)
        if library.uses_tensorflow and is_empty and not is_a_part:
            yield Finding(
                code="nothing-registered",
                severity="warning",
                message=f"{library.name} uses TensorFlow, but registers no op and no kernel.",
                fix="If it should, look for a file that is missing from `srcs`, or an #if around the registrations.",
            )

    def _conflict(self, library: LoadedLibrary) -> Iterator[Finding]:
        together = self.together
        if not together or (together.passed and not _overlapping(together.kernels)):
            return
        shared = {other.name: self._shared(library, other) for other in self.libraries if other is not library}
        reasons = [f"{name} also registers {_list(both)}" for name, both in shared.items() if both]
        if not (reasons or together.passed or together.taken_name):
            reasons = [" ".join((together.as_load_test().reason or "").split())]
        if reasons:
            yield Finding(
                code="libraries-conflict",
                severity="warning",
                message=f"{library.name} cannot be loaded together with the build's other libraries: "
                f"{'; '.join(reasons).removesuffix('.')}.",
                fix="Load only one of them in a process, or register each op and kernel in just one library.",
            )

    def _shared(self, library: LoadedLibrary, other: LoadedLibrary) -> set[str]:
        ours, theirs = self._own_kernels(library), self._own_kernels(other)
        kernels = _overlapping([*ours, *theirs]) - _overlapping(ours) - _overlapping(theirs)
        both = self._own_ops(library) & self._own_ops(other)
        return both | {f"a kernel for {label}" for label in kernels}

    def _own_ops(self, library: LoadedLibrary) -> set[str]:
        return library.loaded.ops.difference(*(part.loaded.ops for part in self._parts(library)))

    def _own_kernels(self, library: LoadedLibrary) -> list[Kernel]:
        kernels = Counter(library.loaded.kernels)
        for part in self._parts(library):
            kernels -= Counter(part.loaded.kernels)
        return list(kernels.elements())

    def _parts(self, library: LoadedLibrary) -> list[LoadedLibrary]:
        return [other for other in self.libraries if other.name in library.needs]


def _overlapping(kernels: Iterable[Kernel]) -> set[str]:
    groups = defaultdict(list)
    for kernel in kernels:
        groups[_label(kernel)].append(kernel)
    return {label for label, group in groups.items() if any(a.overlaps(b) for a, b in combinations(group, 2))}


def _label(kernel: Kernel) -> str:
    return f"{kernel.op} on the {kernel.device}"


def _list(names: Iterable[str]) -> str:
    return listing(sorted(names), _MAX_NAMED)
