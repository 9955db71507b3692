"""Reading every blob that a build uses, and comparing it with its digest."""

import time

from tffarm.disk.digests import Blob, total_size
from tffarm.farm.db import ledger
from tffarm.farm.db.database import Database
from tffarm.farm.storage.blobs import DamagedBlobError
from tffarm.farm.storage.store import Store
from tffarm.results import LostBlob, Verification

_BLOBS_PER_PAGE = 1000
_SECONDS_PER_PAGE = 5


def verify(database: Database, store: Store, *, after: str = "", dry_run: bool = False) -> Verification:
    """Verify the next page of blobs, in the order of their digests. A page is short enough for one HTTP request."""
    blobs = ledger.used_blobs(database, after=after, limit=_BLOBS_PER_PAGE)
    deadline = time.monotonic() + _SECONDS_PER_PAGE
    checked: list[Blob] = []
    lost: list[LostBlob] = []
    for blob in blobs:
        checked.append(blob)
        fault = store.fault(blob)
        if fault and ledger.is_used(database, blob.sha256):
            builds = ledger.makers(database, blob.sha256) if dry_run else store.retire(blob.sha256)
            is_damaged = isinstance(fault, DamagedBlobError)
            lost.append(LostBlob(sha256=blob.sha256, fault="damaged" if is_damaged else "missing", builds=builds))
        if time.monotonic() > deadline:
            break
    is_done = len(checked) == len(blobs) < _BLOBS_PER_PAGE
    return Verification(
        dry_run=dry_run,
        checked_blobs=len(checked),
        checked_bytes=total_size(checked),
        lost=lost,
        next=None if is_done else checked[-1].sha256,
    )
