"""The grid of releases by platform and CUDA."""

from collections import defaultdict
from dataclasses import dataclass, field

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from packaging.version import Version

from tffarm.farm.db.database import Database
from tffarm.farm.db.statistics import Repack, cached_op_counts, live_repacks
from tffarm.farm.instance import Farm
from tffarm.farm.planning.catalog import Catalog
from tffarm.model.names import artifact_name
from tffarm.platforms import Platform
from tffarm.results import State
from tffarm_api.bodies import read_form
from tffarm_api.dependencies import CatalogDep, FarmDep
from tffarm_api.pages.authentication import PageReader
from tffarm_api.pages.rendering import page
from tffarm_api.pages.routing import filled_fields, page_router
from tffarm_api.submissions import RawRequest, submit_request

router = page_router()

_COLUMNS = [
    (platform, has_cuda)
    for platform in Platform
    for has_cuda in (False, True)
    if platform.traits.is_native or not has_cuda
]


@dataclass
class Cell:
    build: Repack | None = None
    """The most complete libtensorflow build that is cached or under way."""
    ops: dict[str | None, int] = field(default_factory=dict)
    """How many op builds are cached, by CUDA version."""

    @property
    def is_partial(self) -> bool:
        """Whether the Build button would add something to the cache."""
        return self.build is None or (self.build.state == State.SUCCEEDED and len(self.build.artifacts) < 2)


@router.get("/targets")
def show_grid(request: Request, farm: FarmDep, catalog: CatalogDep, caller: PageReader) -> Response:
    released = {platform: {str(version) for version in catalog.releases.versions(platform)} for platform in Platform}
    cells = _cells(farm.database)
    stable = sorted(version for version in map(Version, set().union(*released.values())) if not version.is_prerelease)
    newest_patches = {version.release[:2]: str(version) for version in stable}
    versions = sorted({*newest_patches.values(), *(version for version, _, _ in cells)}, key=Version, reverse=True)
    return page(request, "targets", versions=versions, columns=_COLUMNS, cells=cells, released=released)


@router.post("/targets")
async def build_cell(request: Request, farm: FarmDep, catalog: CatalogDep, caller: PageReader) -> Response:
    """Repack an official wheel. As in the API, the scope `read` is enough for that."""
    async with read_form(request, max_files=0) as form:
        given = filled_fields(form)
    version, platform = given.get("tensorflow", ""), Platform.parse(given.get("platform", ""))
    build_id = await run_in_threadpool(_submit_repack, farm, catalog, version, platform, given.get("cuda"), caller.name)
    return RedirectResponse(f"/builds/{build_id}", 303)


def _submit_repack(
    farm: Farm, catalog: Catalog, version: str, platform: Platform, cuda: str | None, submitter: str
) -> str:
    release = catalog.releases.find(version, platform, cuda=cuda is not None)
    outputs = ["framework", "archive" if release.has_standalone_runtime else "framework-archive"]
    raw = RawRequest({"tensorflow": version, "platform": platform.value, "cuda": cuda, "outputs": outputs})
    return submit_request(farm, catalog, raw, submitter).build_id


def _cells(database: Database) -> dict[tuple[str, str, bool], Cell]:
    cells: dict[tuple[str, str, bool], Cell] = defaultdict(Cell)
    for target, count in cached_op_counts(database).items():
        cells[target.tensorflow, target.platform, target.cuda is not None].ops[target.cuda] = count
    for build in sorted(live_repacks(database), key=_completeness):
        cells[build.target.tensorflow, build.target.platform, build.target.cuda is not None].build = build
    return cells


def _completeness(build: Repack) -> tuple[bool, bool, int]:
    has_archive = artifact_name("archive", Platform(build.target.platform)) in build.artifacts
    return has_archive, build.state != State.SUCCEEDED, len(build.artifacts)
