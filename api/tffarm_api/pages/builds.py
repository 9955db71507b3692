"""The pages that list builds and show one build."""

import json
import posixpath
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal
from urllib.parse import quote, urlencode

from fastapi import Query, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse, StreamingResponse

from tffarm.farm.db import records, submissions
from tffarm.farm.db.database import Database
from tffarm.farm.db.tokens import ANONYMOUS
from tffarm.model.kinds import KINDS
from tffarm.results import Build, Scope, State
from tffarm_api.dependencies import FarmDep
from tffarm_api.downloads import send_artifact
from tffarm_api.pages.authentication import PageBuilder, PageReader
from tffarm_api.pages.rendering import HEADERS, fragment, page
from tffarm_api.pages.routing import page_router
from tffarm_api.polls import stream_log
from tffarm_api.submissions import SubmissionId

router = page_router()

_CHOICES = {"states": list(State), "kinds": list(KINDS)}
_BUILDS_PER_PAGE = 30
_MAX_LOG_CHARACTERS = 500_000


@dataclass(frozen=True, kw_only=True)
class Bar:
    """A step on the timeline. `start` and `length` are percentages of the build's time."""

    name: str
    seconds: float
    start: float
    length: float
    state: State


@router.get("/")
def list_builds(
    request: Request,
    farm: FarmDep,
    caller: PageReader,
    state: State | Literal[""] = "",
    kind: str = "",
    tensorflow: str = "",
    platform: str = "",
    cuda: str = "",
    after: str | None = None,
) -> Response:
    given = {"kind": kind, "tensorflow": tensorflow.strip(), "platform": platform, "cuda": cuda.strip().lower()}
    only = records.BuildFilter(state=state or None, **given)
    found = records.list_builds(farm.database, only, limit=_BUILDS_PER_PAGE, after=after)
    filters = {name: value for name, value in {"state": state, **given}.items() if value}
    older = found.next and f"/?{urlencode({**filters, 'after': found.next})}"
    return page(request, "builds", builds=found.builds, filters=filters, older=older, **_CHOICES)


@router.get("/builds/{build_id}")
def show_build(
    request: Request, farm: FarmDep, caller: PageReader, build_id: str, submission: SubmissionId = None
) -> Response:
    build = records.get_build_for(farm.database, build_id, caller.name, submission)
    log, position = _log_tail(farm.database, build_id)
    values = {"log": log, "position": position, "log_limit": _MAX_LOG_CHARACTERS, "bars": timeline(build)}
    values |= {"farm_url": str(request.base_url).rstrip("/"), "is_locked": caller.name != ANONYMOUS}
    values["request_text"] = json.dumps(build.request, indent=2, ensure_ascii=False)
    return page(request, "build", build=build, **values)


@router.get("/builds/{build_id}/news")
def poll_build(
    farm: FarmDep, caller: PageReader, build_id: str, position: Annotated[int, Query(ge=0, lt=2**63)] = 0
) -> Response:
    """Return the new log text and the current steps of a build, for its page to poll.

    The page polls because a browser allows six connections to a host, which open streams would use up.
    """
    part = records.read_log(farm.database, build_id, position)
    build = records.get_build(farm.database, build_id)
    news = {
        "log": part.text,
        "position": part.position,
        "ended": part.is_complete,
        "html": fragment("news", build=build, bars=timeline(build)),
    }
    return JSONResponse(news, headers=HEADERS)


@router.get("/builds/{build_id}/log")
def send_log(request: Request, farm: FarmDep, caller: PageReader, build_id: str) -> Response:
    records.get_state(farm.database, build_id)
    return StreamingResponse(stream_log(request, build_id, follow=False), 200, HEADERS, "text/plain")


@router.get("/builds/{build_id}/artifacts/{name:path}")
def download(request: Request, farm: FarmDep, caller: PageReader, build_id: str, name: str) -> Response:
    return send_artifact(request, farm, records.get_build(farm.database, build_id), name, posixpath.basename(name))


@router.post("/builds/{build_id}/cancel")
def cancel(request: Request, farm: FarmDep, caller: PageBuilder, build_id: str) -> Response:
    submissions.cancel(farm.database, build_id, caller.name, is_admin=caller.may(Scope.ADMIN))
    # A build that others also requested keeps running, and its page says so.
    query = "" if records.get_state(farm.database, build_id).has_ended else "?shared"
    return RedirectResponse(f"/builds/{quote(build_id)}{query}", 303)


def timeline(build: Build) -> list[Bar]:
    end = build.ended_at or datetime.now(UTC)
    total = max((end - build.created_at).total_seconds(), 0.001)

    def bar(name: str, started_at: datetime, seconds: float | None, state: State) -> Bar:
        seconds = max((end - started_at).total_seconds(), 0) if seconds is None else seconds
        start = min(max(100 * (started_at - build.created_at).total_seconds() / total, 0), 99)
        length = min(max(100 * seconds / total, 1), 100 - start)
        return Bar(name=name, seconds=seconds, start=start, length=length, state=state)

    waited = (build.started_at - build.created_at).total_seconds() if build.started_at else None
    return [
        bar("queued", build.created_at, waited, State.QUEUED),
        *(
            bar(step.name, step.started_at, step.seconds, build.state if step is build.steps[-1] else State.SUCCEEDED)
            for step in build.steps
        ),
    ]


def _log_tail(database: Database, build_id: str) -> tuple[str, int]:
    """Return the tail of the log, and the position from which to continue reading."""
    text, position = "", 0
    while (part := records.read_log(database, build_id, position)).position != position:
        text, position = (text + part.text)[-_MAX_LOG_CHARACTERS:], part.position
    return text, position
