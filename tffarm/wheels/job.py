"""What a worker needs to pack a wheel."""

from typing import Literal

from pydantic import BaseModel


class WheelJob(BaseModel, frozen=True):
    kind: Literal["wheel"] = "wheel"
