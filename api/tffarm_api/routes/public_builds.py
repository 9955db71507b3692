"""The route by which a client learns whether the farm can fetch the TensorFlow that it has."""

from fastapi import APIRouter

from tffarm.errors import InvalidInputError, NotFoundError
from tffarm.farm.planning.context import PlanningContext
from tffarm.model.request import parse_request
from tffarm.platforms import Platform
from tffarm.results import PublicBuild
from tffarm_api.access import Reader
from tffarm_api.dependencies import CatalogDep

router = APIRouter(prefix="/v1", tags=["targets"])


@router.get("/public-build")
def get_public_build(
    catalog: CatalogDep,
    caller: Reader,
    tensorflow: str,
    platform: Platform = Platform.LINUX_X86_64,
    distribution: str | None = None,
    python: str | None = None,
    conda_build: str | None = None,
) -> PublicBuild:
    """Name the wheel or conda package that a request with these fields is built against, or answer 404."""
    fields = {"tensorflow": tensorflow, "distribution": distribution, "python": python, "conda_build": conda_build}
    try:
        context = PlanningContext(request=parse_request(fields), sources=None, platform=platform, catalog=catalog)
        origin = context.find_release().origin
    except InvalidInputError as error:
        raise NotFoundError(str(error)) from error
    return PublicBuild(
        distribution=origin.distribution,
        version=origin.version,
        filename=str(origin),
        sha256=origin.sha256,
        native_id=catalog.native_id(origin.wheel, platform) if origin.is_wheel else None,
    )
