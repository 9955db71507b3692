"""Opening sandboxes for one build."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import Shell
from tffarm_worker.sandboxes.sandbox import Backend, SandboxSpec


@dataclass(frozen=True, kw_only=True)
class Sandboxes:
    """Opens sandboxes whose commands go to the build's log, and which are killed when the build is stopped."""

    backend: Backend
    default_spec: SandboxSpec
    """The limits from the worker's settings, and the image that the plan names."""
    image_digests: Mapping[str, str] = field(default_factory=dict)
    """The digest in its registry of an image that the farm has pulled, by its name."""
    label: str
    journal: Journal
    scratch: Path
    is_for_upload: bool = False
    """Whether the build's TensorFlow was uploaded."""
    has_public_tensorflow: bool = False
    """Whether it is the index's or the conda channel's, and so has no submitter's code in it."""

    @property
    def may_load_tensorflow(self) -> bool:
        """False for an uploaded TensorFlow, if these are sandboxes only in name."""
        return not self.is_for_upload or self.backend.name != "none"

    @contextmanager
    def shell(self, spec: SandboxSpec | None = None) -> Iterator[Shell]:
        """Open a new sandbox, and yield a shell in it."""
        spec = spec or self.default_spec
        with self.backend.open(spec, self.label) as sandbox, self.journal.stoppable(sandbox.kill):
            yield Shell(sandbox, spec, self.journal, self.scratch)
