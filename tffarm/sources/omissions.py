"""The names of files that stayed on the user's machine, which travel with the sources so that a finding can say so."""

from dataclasses import dataclass
from typing import Literal

OMISSIONS_FILE = ".tffarm-omissions.json"
"""A list of `Omission` at the top of a packed folder. The farm takes it out, so it is no part of the sources."""

Reason = Literal[
    "ignored", "perhaps-tracked", "outside", "earlier-output", "broken-link", "link-into-ignored", "empty-submodule"
]


@dataclass(frozen=True, kw_only=True, order=True)
class Omission:
    path: str
    reason: Reason
    is_used: bool = False
    """Whether an #include or the request names it. Any other matters only if `srcs` would have matched it."""
