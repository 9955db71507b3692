"""The route that lists the targets."""

from contextlib import suppress

from fastapi import APIRouter

from tffarm.errors import UnavailableError
from tffarm.farm.db.workers import cuda_images, served_queues
from tffarm.farm.planning.catalog import Catalog
from tffarm.model.plan import queue_name
from tffarm.platforms import Platform
from tffarm.results import CudaTarget, PlatformTargets, Targets
from tffarm.targets.cuda import usable_toolkits
from tffarm_api.access import Reader
from tffarm_api.dependencies import CatalogDep, FarmDep

router = APIRouter(prefix="/v1", tags=["targets"])


@router.get("/targets")
def list_targets(farm: FarmDep, catalog: CatalogDep, caller: Reader) -> Targets:
    """List the releases and CUDA toolkits of each platform, and how many live workers serve it."""
    images = cuda_images(farm.database)
    toolkits = usable_toolkits(images, can_pull=catalog.can_pull())
    queues = [queue for worker_queues in served_queues(farm.database) for queue in worker_queues]
    return Targets(
        platforms=[
            PlatformTargets(
                platform=platform,
                tensorflow=[str(v) for v in catalog.releases.versions(platform) if not v.is_prerelease],
                conda_forge=_conda_versions(catalog, platform),
                cuda=[toolkit.version for toolkit in toolkits if platform.traits.is_native],
                workers=queues.count(queue_name(platform)),
            )
            for platform in Platform
        ],
        cuda=[
            CudaTarget(
                version=toolkit.version,
                source="image" if toolkit.version in images or toolkit.image else "packages",
                gpu_architectures=list(toolkit.architectures),
            )
            for toolkit in toolkits
        ],
    )


def _conda_versions(catalog: Catalog, platform: Platform) -> list[str]:
    """A farm that cannot reach the channel still lists its other targets."""
    with suppress(UnavailableError):
        return [str(version) for version in catalog.conda.versions(platform) if not version.is_prerelease]
    return []
