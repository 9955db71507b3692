"""The stamp: a note that the farm links into a library, naming the TensorFlow build that it was compiled for."""

from pydantic import BaseModel, ValidationError

from tffarm.linkcheck.formats.region import Region
from tffarm.op_loader.fingerprint import Fingerprint

_START = b'{"tffarm_built_for":'
_MAX_BYTES = 4096


class Stamp(BaseModel, frozen=True):
    tensorflow: str
    abi: Fingerprint

    def text(self) -> str:
        """Return the stamp as one line of JSON, the format of ELF's `.note.package`."""
        return f"{_START.decode()}{self.model_dump_json()}}}"


def find_stamp(region: Region) -> Stamp | None:
    start = region.find(_START)
    if start < 0:
        return None
    try:
        return Stamp.model_validate_json(region.read(start + len(_START), _MAX_BYTES).partition(b"}}")[0] + b"}}")
    except ValidationError:
        return None
