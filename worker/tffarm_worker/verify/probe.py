"""Reading the probe's output. probe.c describes its format."""

import re
import signal
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from tffarm.farm.protobuf import fields
from tffarm.linkcheck.report import LoadTest, Op

_LINES_OF_REASON = 10
_SIGNALLED = 128


# The field numbers of the messages in TensorFlow's kernel_def.proto and attr_value.proto.
class _KernelDef(IntEnum):
    OP = 1
    DEVICE_TYPE = 2
    CONSTRAINT = 3
    LABEL = 5
    PRIORITY = 6


class _AttrConstraint(IntEnum):
    NAME = 1
    ALLOWED_VALUES = 2


class _AttrValue(IntEnum):
    LIST = 1


class _ListValue(IntEnum):
    S = 2


@dataclass(frozen=True)
class Kernel:
    """A KernelDef: what TensorFlow chooses a kernel by."""

    message: bytes

    @cached_property
    def op(self) -> str:
        return b"".join(fields(self.message)[_KernelDef.OP]).decode(errors="replace")

    @cached_property
    def device(self) -> str:
        return b"".join(fields(self.message)[_KernelDef.DEVICE_TYPE]).decode(errors="replace")

    def overlaps(self, other: "Kernel") -> bool:
        """Return whether some call would match both equally well, which TensorFlow then refuses."""
        allowed: dict[bytes, set[bytes]] = {}
        for attribute, values in (*self._constraints, *other._constraints):
            allowed[attribute] = allowed.get(attribute, values) & values
        return self._slot == other._slot and all(allowed.values())

    @cached_property
    def _slot(self) -> list[list[bytes]]:
        found = fields(self.message)
        return [found[field] for field in _KernelDef if field != _KernelDef.CONSTRAINT]

    @cached_property
    def _constraints(self) -> list[tuple[bytes, set[bytes]]]:
        constraints = []
        for constraint in map(fields, fields(self.message)[_KernelDef.CONSTRAINT]):
            allowed = fields(b"".join(constraint[_AttrConstraint.ALLOWED_VALUES]))
            lists = fields(b"".join(allowed[_AttrValue.LIST]))
            values = set(lists.pop(_ListValue.S, []))
            # Types, integers and truth values are packed varints.
            packed = b"".join(value for of_one_kind in lists.values() for value in of_one_kind)
            values.update(re.findall(rb"[\x80-\xff]*[\0-\x7f]", packed))
            constraints.append((b"".join(constraint[_AttrConstraint.NAME]), values))
        return constraints


@dataclass(frozen=True)
class Trial:
    """The result of one of the probe's processes."""

    output: str
    status: int
    errors: str = ""
    """Its standard error, where that is not part of `output`."""

    @property
    def passed(self) -> bool:
        return self.status == 0 and self.output.rstrip("\n").endswith("\tdone")

    @cached_property
    def ops(self) -> set[str]:
        return {name.decode(errors="replace") for name in self._values("op")}

    @cached_property
    def kernels(self) -> list[Kernel]:
        return [Kernel(message) for message in self._values("kernel")]

    def kernels_of(self, op: str) -> list[Kernel]:
        """Return one op's kernels without parsing all of TensorFlow's, since a KernelDef starts with its op."""
        named = self._values("kernel", f"(?:..){{2,3}}{op.encode().hex()}")
        return [kernel for kernel in map(Kernel, named) if kernel.op == op]

    @property
    def lists_kernels(self) -> bool:
        return "\n\tkernel\t" in self.output

    @property
    def taken_name(self) -> str | None:
        """The op whose name was taken already, if TensorFlow aborted for that reason."""
        found = re.search(r"(?i)already.exists.*?Op with name (\w+)", self.output)
        return found[1] if found and not self.passed else None

    def as_load_test(self) -> LoadTest:
        """Return the load test, which lists the library's own ops and those of others for which it adds kernels."""
        if not self.passed:
            return failed_load(self.errors or re.sub(r"(?m)^\t.*\n?", "", self.output), self.status)
        devices: dict[str, set[str]] = {name: set() for name in self.ops}
        for kernel in self.kernels:
            devices.setdefault(kernel.op, set()).add(kernel.device)
        ops = [
            Op(name=name, devices=sorted(devices[name]), kernels_only=name not in self.ops) for name in sorted(devices)
        ]
        return LoadTest(status="passed", ops=ops)

    def _values(self, label: str, start: str = "") -> list[bytes]:
        return [bytes.fromhex(text) for text in re.findall(rf"\n\t{label}\t({start}[0-9a-f]*)", self.output)]


Trials = dict[tuple[str, int], Trial]
"""The probe's trials, by their kind and the number of their library."""


def read_trials(printed: str, errors: str) -> Trials:
    trials = {}
    for text in printed.split("\n\ttrial\t")[1:]:
        output, _, status = text.rpartition("\n\tstatus\t")
        if head := re.match(r"(\w+)\t(\d+)", output):
            trials[head[1], int(head[2])] = Trial(
                output[head.end() :], int(status), errors if head[1] == "load" else ""
            )
    return trials


def failed_load(output: str, status: int) -> LoadTest:
    reason = "\n".join(output.strip().splitlines()[-_LINES_OF_REASON:])[-4000:]
    number = status - _SIGNALLED if status > 0 else -status
    if number in signal.valid_signals():
        reason = f"The process crashed while loading it: {signal.strsignal(number)}.\n{reason}".strip()
    return LoadTest(status="failed", reason=reason or f"The process exited with status {status} while loading it.")
