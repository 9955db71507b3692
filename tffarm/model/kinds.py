"""The table of the kinds of build.

A kind is one row here, one planner module in `tffarm.farm.planning` and one recipe in `tffarm_worker.recipes`. Both
modules are found by the kind's name. This module imports nothing, so a client can read it cheaply.
"""

from dataclasses import dataclass

SOURCE_QUEUE = "tffarm.from-source"
"""The queue of builds that take hours. Workers run them apart from the others, so that no op waits behind one."""

TEST_REVISION = 1
"""Part of the cache key of a build with tests. Raise it with any change that can alter their outcome."""


@dataclass(frozen=True, kw_only=True)
class Kind:
    """One kind of build."""

    name: str
    revision: int
    """Part of the cache key. Raise it with any change that can alter this kind's artifacts or their load test."""
    requested_as: str | None
    """The value of a request's `kind` that asks for it, or None if it is asked for in another way."""
    implied_by: str | None = None
    """A request field that selects this kind, also in a request that has no `kind`."""
    fields: tuple[str, ...] = ()
    """The request fields that it takes. A field that some row names is refused by the kinds that do not."""
    queue: str | None = None
    """The queue of its builds, or None for the queue of their platform."""
    is_evicted_last: bool = False
    """Whether its builds are evicted only after all others, and never just to make room on a disk."""

    @property
    def makes_libraries(self) -> bool:
        """Whether it builds a project's libraries, which can then be tested and packed."""
        return "wheel" in self.fields

    @property
    def module(self) -> str:
        """The name of its planner module and of its recipe."""
        return self.name.replace("-", "_")


_OF_A_PROJECT = (
    *("sources", "patches", "gpu_architectures", "compiler", "python", "test_command", "test_requires"),
    *("against_upload", "against_build"),
)
_OF_AN_OP = (*_OF_A_PROJECT, "libraries", "packages")

_ROWS = (
    Kind(name="op", revision=5, requested_as="op", fields=(*_OF_AN_OP, "wheel")),
    Kind(name="libtensorflow", revision=2, requested_as="libtensorflow", fields=("outputs",)),
    Kind(
        name="bazel",
        revision=8,
        requested_as="bazel",
        fields=(*_OF_A_PROJECT, "targets", "tests", "wheel"),
    ),
    Kind(
        name="command",
        revision=3,
        requested_as="command",
        implied_by="command",
        fields=(*_OF_A_PROJECT, "packages", "command", "artifacts", "wheel"),
    ),
    Kind(
        name="from-source",
        revision=3,
        requested_as="libtensorflow",
        implied_by="from_source",
        fields=("sources", "patches", "gpu_architectures", "outputs", "python", "from_source"),
        queue=SOURCE_QUEUE,
    ),
    Kind(name="compile-commands", revision=1, requested_as="compile-commands", fields=_OF_AN_OP),
    Kind(name="warm", revision=3, requested_as="warm", fields=("gpu_architectures", "against_upload")),
    Kind(name="package", revision=2, requested_as=None),
    Kind(name="wheel", revision=4, requested_as=None, is_evicted_last=True),
)

KINDS = {kind.name: kind for kind in _ROWS}
