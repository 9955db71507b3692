"""Where things are in the sandbox of a project's own build system."""

from dataclasses import dataclass
from pathlib import Path

LAYOUT_FILE = "layout.json"
"""The name of the layout's file, which lies beside the driver's configuration."""

SOURCE_TIME = 946_771_200
"""The modification time of every submitted source, in 2000. Whatever is later, the build has written."""
BINARY_TIME = SOURCE_TIME - 86_400
"""That of every submitted object and library, so that make takes each for out of date."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The sandbox's paths."""

    sources: str
    usr: str
    tensorflow_headers: str
    events: str
    """The file that the wrapper appends its events to."""

    @property
    def cuda_home(self) -> str:
        return f"{self.usr}/local/cuda"

    def name_of(self, path: str) -> str:
        """Return a path of this process from the top of the tree, or whole if it is outside."""
        return str(Path(path).resolve()).removeprefix(f"{self.sources}/")
