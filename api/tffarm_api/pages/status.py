"""The status page: workers, queues, hit rate and storage."""

from fastapi import Request, Response

from tffarm.farm.db.statistics import farm_statistics
from tffarm_api.dependencies import FarmDep
from tffarm_api.pages.authentication import PageReader
from tffarm_api.pages.rendering import page
from tffarm_api.pages.routing import page_router

router = page_router()


@router.get("/status")
def show_status(request: Request, farm: FarmDep, caller: PageReader) -> Response:
    return page(request, "status", statistics=farm_statistics(farm.database), limit=farm.settings.max_storage_size)
