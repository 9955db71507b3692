"""The farm's upload limits."""

from fastapi import APIRouter

from tffarm.results import UploadLimits
from tffarm_api.access import Reader
from tffarm_api.dependencies import FarmDep

router = APIRouter(prefix="/v1", tags=["builds"])


@router.get("/limits")
def get_limits(farm: FarmDep, caller: Reader) -> UploadLimits:
    """Return the limits on the size and number of source files, so that a client can check before it uploads."""
    settings = farm.settings
    return UploadLimits(
        max_upload_size=settings.max_upload_size,
        max_unpacked_size=settings.max_unpacked_size,
        max_files=settings.max_files,
        max_tensorflow_size=settings.max_tensorflow_size,
    )
