"""The note that the farm links into a library, to say which build of TensorFlow it was compiled for."""

from pydantic import BaseModel, ValidationError

from tffarm.linkcheck.formats.region import Region
from tffarm.op_loader.fingerprint import Fingerprint

_START = b'{"tffarm_built_for":'
_MAX_BYTES = 4096


class Stamp(BaseModel, frozen=True):
    tensorflow: str
    abi: Fingerprint

    def text(self) -> str:
        """One line of JSON, as ELF's package note wants."""
        return f"{_START.decode()}{self.model_dump_json()}}}"


def find_stamp(region: Region) -> Stamp | None:
    if (start := region.find(_START)) < 0:
        return None
    try:
        return Stamp.model_validate_json(region.read(start + len(_START), _MAX_BYTES).partition(b"}}")[0] + b"}}")
    except ValidationError:
        return None
