"""The grid of releases by platform and CUDA."""

from collections import defaultdict
from dataclasses import dataclass, field

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from packaging.version import Version
from sqlalchemy import func, select

from tffarm.farm.db.database import Database
from tffarm.farm.db.models import LIVE, BuildRow
from tffarm.farm.instance import Farm
from tffarm.farm.planning.planner import Planner
from tffarm.model.names import artifact_name
from tffarm.platforms import Platform
from tffarm.results import State
from tffarm_api.bodies import read_form
from tffarm_api.pages.rendering import page
from tffarm_api.pages.routing import page_router, texts
from tffarm_api.pages.visitors import PageReader
from tffarm_api.parts import TheFarm, ThePlanner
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
    build: BuildRow | None = None
    """The one that has, or will have, the most of libtensorflow."""
    ops: dict[str | None, int] = field(default_factory=dict)
    """How many op builds are cached, by CUDA version."""

    @property
    def is_partial(self) -> bool:
        """Whether it has only a part of what the button builds."""
        return self.build is None or (self.build.state == State.SUCCEEDED and len(self.build.artifacts) < 2)


@router.get("/targets")
def show_grid(request: Request, farm: TheFarm, planner: ThePlanner, caller: PageReader) -> Response:
    released = {platform: {str(version) for version in planner.releases.versions(platform)} for platform in Platform}
    cells = _cells(farm.database)
    stable = sorted(version for version in map(Version, set().union(*released.values())) if not version.is_prerelease)
    newest_patches = {version.release[:2]: str(version) for version in stable}
    versions = sorted({*newest_patches.values(), *(version for version, _, _ in cells)}, key=Version, reverse=True)
    return page(request, "targets", versions=versions, columns=_COLUMNS, cells=cells, released=released)


@router.post("/targets")
async def build_cell(request: Request, farm: TheFarm, planner: ThePlanner, caller: PageReader) -> Response:
    """As in the API, a reader may have an official wheel repacked."""
    async with read_form(request, max_files=0) as form:
        given = texts(form)
    version, platform = given.get("tensorflow", ""), Platform.parse(given.get("platform", ""))
    build_id = await run_in_threadpool(_order, farm, planner, version, platform, given.get("cuda"), caller.name)
    return RedirectResponse(f"/builds/{build_id}", 303)


def _order(farm: Farm, planner: Planner, version: str, platform: Platform, cuda: str | None, submitter: str) -> str:
    release = planner.releases.find(version, platform, cuda=cuda is not None)
    outputs = ["framework", "archive" if release.has_standalone_runtime else "framework-archive"]
    raw = RawRequest({"tensorflow": version, "platform": platform.value, "cuda": cuda, "outputs": outputs})
    return submit_request(farm, planner, raw, submitter).build_id


def _cells(database: Database) -> dict[tuple[str, str, bool], Cell]:
    cells: dict[tuple[str, str, bool], Cell] = defaultdict(Cell)
    place = (BuildRow.tensorflow, BuildRow.platform, BuildRow.cuda)
    ops = select(*place, func.count()).where(LIVE, BuildRow.kind == "op", BuildRow.state == State.SUCCEEDED)
    with database() as session:
        for version, platform, cuda, count in session.execute(ops.group_by(*place).order_by(BuildRow.cuda)):
            cells[version, platform, cuda is not None].ops[cuda] = count
        for build in sorted(
            session.scalars(select(BuildRow).where(LIVE, BuildRow.kind == "libtensorflow")), key=_worth
        ):
            cells[build.tensorflow, build.platform, build.cuda is not None].build = build
    return cells


def _worth(build: BuildRow) -> tuple[bool, bool, int]:
    names = [artifact.name for artifact in build.artifacts]
    return artifact_name("archive", Platform(build.platform)) in names, build.state != State.SUCCEEDED, len(names)
