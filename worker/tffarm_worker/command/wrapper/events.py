"""What the wrapper tells the worker. A build system hides a compiler's output, and may ignore its exit status."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

EventKind = Literal[
    "flag-overridden",
    "path-replaced",
    "library-added",
    "old-object",
    "compiled",
    "linked",
    "linked-library",
    "failed",
    "searched",
]


@dataclass(frozen=True)
class Event:
    """One thing that a call of the wrapper did."""

    kind: EventKind
    subject: str
    """A sentence for a correction, and otherwise a path. A path in the tree is relative to its top."""
    output: str = ""
    """What the tool printed, if it failed. It is empty for a link that was not tried."""


def append_events(file: str, events: Iterable[Event]) -> None:
    """Append with one write, since a build system runs several compilers at once."""
    with Path(file).open("ab", buffering=0) as log:
        log.write("".join(f"{json.dumps(asdict(event))}\n" for event in events).encode())


def parse_events(data: bytes) -> Iterator[Event]:
    """Yield the well-formed events. The build's own code can write anything to their file."""
    for line in data.splitlines():
        with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            fields = json.loads(line)
            yield Event(fields["kind"], _storable(fields["subject"]), _storable(fields["output"]))


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "")
