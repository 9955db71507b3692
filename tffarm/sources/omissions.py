"""Files that the client left out of an upload. Their names are sent along, so that a finding can mention them."""

from dataclasses import dataclass
from typing import Literal

OMISSIONS_FILE = ".tffarm-omissions.json"
"""A JSON list of `Omission` at the top of an upload. The farm removes it, so it is not part of the sources."""

Reason = Literal[
    "ignored", "perhaps-tracked", "outside", "earlier-output", "broken-link", "link-into-ignored", "empty-submodule"
]


@dataclass(frozen=True, kw_only=True, order=True)
class Omission:
    path: str
    reason: Reason
    is_used: bool = False
    """Whether an #include or the request names the file. If not, it matters only if `srcs` would have matched it."""
