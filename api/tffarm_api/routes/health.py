"""Health, readiness and metrics."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from tffarm.farm.readiness import check_readiness
from tffarm.results import Readiness
from tffarm_api.access import Reader
from tffarm_api.dependencies import FarmDep
from tffarm_api.metrics import render_metrics

router = APIRouter(tags=["operations"])


@router.get("/healthz")
async def health() -> dict[str, str]:
    """Report that the process is alive. No token is needed."""
    return {"status": "ok"}


@router.get(
    "/readyz",
    responses={503: {"model": Readiness, "description": "The database or the store is down, or its disk is full"}},
    response_model_exclude_defaults=True,
)
def readiness(farm: FarmDep, response: Response) -> Readiness:
    """Report which of the farm's components work. No token is needed.

    The farm counts as ready without its broker, since builds then only start later, and without workers, since it still
    serves cache hits.
    """
    parts = check_readiness(farm)
    response.status_code = 200 if parts.database and parts.storage and not parts.full else 503
    return parts


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(farm: FarmDep, caller: Reader) -> Response:
    """Return metrics in Prometheus's text format."""
    return Response(render_metrics(farm), media_type="text/plain; version=0.0.4")
