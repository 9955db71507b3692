"""Pins, eviction and verification."""

from typing import Annotated

from fastapi import APIRouter, Query

from tffarm.builds import records
from tffarm.reports import Collection, Verification
from tffarm.results import Build
from tffarm.storage import eviction, verification
from tffarm_api.access import Admin
from tffarm_api.parts import TheFarm

router = APIRouter(prefix="/v1", tags=["storage"])


@router.put("/builds/{build_id}/pin")
def pin_build(farm: TheFarm, caller: Admin, build_id: str) -> Build:
    """A pinned build is never evicted."""
    records.get_state(farm.database, build_id)
    eviction.set_pinned(farm.database, build_id, pinned=True)
    return records.get_build(farm.database, build_id)


@router.delete("/builds/{build_id}/pin")
def unpin_build(farm: TheFarm, caller: Admin, build_id: str) -> Build:
    records.get_state(farm.database, build_id)
    eviction.set_pinned(farm.database, build_id, pinned=False)
    return records.get_build(farm.database, build_id)


@router.post("/storage/gc")
def collect_garbage(
    farm: TheFarm,
    caller: Admin,
    max_size: Annotated[int | None, Query(ge=0, description="Bytes. By default TFFARM_MAX_STORAGE_SIZE")] = None,
    dry_run: bool = False,
) -> Collection:
    """Evict the builds used longest ago until the store fits, and delete the blobs that no build uses."""
    limit = farm.settings.max_storage_size if max_size is None else max_size
    return eviction.collect(farm.database, farm.blobs, limit, dry_run=dry_run)


@router.post("/storage/verify")
def verify_store(
    farm: TheFarm,
    caller: Admin,
    after: Annotated[str, Query(description="The `next` of the answer before")] = "",
    dry_run: bool = False,
) -> Verification:
    """Check some seconds' worth of blobs against their digests, and retire the builds of those that are lost."""
    return verification.verify(farm.database, farm.blobs, after=after, dry_run=dry_run)
