"""The result of a `tffarm doctor` check, and the checks that local and remote farms share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tffarm.errors import HOW_TO_MAKE_ROOM, FarmError, describe_os_error

Status = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str


def check(name: str, probe: Callable[[], str], *, otherwise: Status = "failed") -> Check:
    """Run `probe`, which returns what it found. If it raises, the check gets the status `otherwise`."""
    try:
        return Check(name, "ok", probe())
    except FarmError as error:
        return Check(name, otherwise, str(error))
    except OSError as error:
        return Check(name, otherwise, describe_os_error(error))


def check_workers(count: int) -> Check:
    if count:
        return Check("workers", "ok", f"{count} taking builds")
    return Check("workers", "warning", "None is taking builds. Start `tffarm serve` or `tffarm worker`.")


def check_full(name: str) -> Check:
    return Check(name, "failed", f"Its disk is full. {HOW_TO_MAKE_ROOM}")
