"""Pins, eviction and verification."""

from typing import Annotated

from fastapi import APIRouter, Query

from tffarm.errors import DiskFullError
from tffarm.farm.db import evictions, records
from tffarm.farm.db.database import DATABASE_ERRORS, is_out_of_room
from tffarm.farm.maintenance import collect_now
from tffarm.farm.storage import verification
from tffarm.results import Build, Collection, Verification
from tffarm_api.access import Admin
from tffarm_api.dependencies import FarmDep

router = APIRouter(prefix="/v1", tags=["storage"])


@router.put("/builds/{build_id}/pin")
def pin_build(farm: FarmDep, caller: Admin, build_id: str) -> Build:
    """Pin a build, so that it is never evicted."""
    records.get_state(farm.database, build_id)
    evictions.set_pinned(farm.database, build_id, pinned=True)
    return records.get_build_for(farm.database, build_id, caller.name)


@router.delete("/builds/{build_id}/pin")
def unpin_build(farm: FarmDep, caller: Admin, build_id: str) -> Build:
    records.get_state(farm.database, build_id)
    evictions.set_pinned(farm.database, build_id, pinned=False)
    return records.get_build_for(farm.database, build_id, caller.name)


@router.post("/storage/gc")
def collect_garbage(
    farm: FarmDep,
    caller: Admin,
    max_size: Annotated[int | None, Query(ge=0, description="Bytes. By default the farm's own limits")] = None,
    dry_run: bool = False,
) -> Collection:
    """Evict the least recently used builds until the store is within its limit, and delete unreferenced blobs."""
    try:
        return collect_now(farm, max_size, dry_run=dry_run)
    except DATABASE_ERRORS as error:
        if not is_out_of_room(error):
            raise
        raise DiskFullError("The database's disk is full, and evicting cannot empty it. Free some of it.") from error


@router.post("/storage/verify")
def verify_store(
    farm: FarmDep,
    caller: Admin,
    after: Annotated[str, Query(description="The `next` of the previous response")] = "",
    dry_run: bool = False,
) -> Verification:
    """Verify the next batch of blobs against their digests, and retire the builds whose blobs are missing or damaged.

    A batch takes a few seconds. To continue, pass the response's `next` as `after`.
    """
    return verification.verify(farm.database, farm.blobs, after=after, dry_run=dry_run)
