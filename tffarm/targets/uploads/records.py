"""Telling from a public wheel's RECORD, without downloading the wheel, whether a TensorFlow need be uploaded."""

import base64
import csv
import io

from pydantic import RootModel

from tffarm.targets.index import Index
from tffarm.targets.metadata_cache import MetadataCache, get_or_fetch
from tffarm.targets.uploads.layout import LAYOUT_REVISION, native_id, path_in_upload
from tffarm.targets.wheel import Wheel


def recorded_native_id(index: Index, cache: MetadataCache, wheel: Wheel) -> str:
    """Return the digest of the headers and libraries that a wheel on the index says it has."""

    def fetch() -> RootModel[str]:
        with index.browse(wheel) as archive:
            records = [name for name in archive.namelist() if name.endswith(".dist-info/RECORD")]
            text = archive.read(min(records, key=len)).decode() if records else ""
            digests = {
                path: base64.urlsafe_b64decode(f"{row[1].removeprefix('sha256=')}==").hex()
                for row in csv.reader(io.StringIO(text))
                if len(row) > 1 and row[1].startswith("sha256=") and (path := path_in_upload(row[0]))
            }
        return RootModel[str](native_id(digests))

    return get_or_fetch(cache, f"native id {LAYOUT_REVISION} {wheel.sha256}", RootModel[str], fetch, max_age=None).root
