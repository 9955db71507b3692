"""From the body of a request to a queued or shared build."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from typing import IO, Annotated, Any

from fastapi import Query, Request

from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.farm.db.records import find_outdated_result
from tffarm.farm.db.submissions import Record, Submission, join, require_room, submit
from tffarm.farm.instance import Farm
from tffarm.farm.planning.catalog import Catalog
from tffarm.farm.planning.context import Sources
from tffarm.farm.planning.left_out import files_left_out, take_omissions, unread_project_files
from tffarm.farm.planning.patches import patch_and_parse, with_tensorflow_patches
from tffarm.farm.planning.planner import PlannedRequest, plan_build
from tffarm.farm.queue import announce_work
from tffarm.linkcheck.report import Finding
from tffarm.model.parsing import parse_object
from tffarm.model.plan import Plan
from tffarm.model.request import parse_inline_sources, parse_request
from tffarm.results import Scope
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_archive, read_inline
from tffarm_api.access import Caller
from tffarm_api.bodies import SMALL_BODY_BYTES, is_multipart, read_body, read_form, read_part
from tffarm_api.metrics import SUBMISSIONS

_FIELDS_OF_A_REPACK = {"kind", "tensorflow", "cuda", "platform", "distribution", "conda_build", "outputs"}
_FIELDS_OF_A_PROJECT = {"libraries", "targets", "tests"}

SubmissionId = Annotated[
    int | None,
    Query(ge=0, lt=2**63, description="Which of your requests for the build to show the warnings of; else the latest"),
]


@dataclass(frozen=True)
class RawRequest:
    """A request as it was sent: its fields are validated only once the sources' tffarm.toml is known."""

    fields: Mapping[str, Any]
    archive: IO[bytes] | None = None


@asynccontextmanager
async def read_request(request: Request) -> AsyncIterator[RawRequest]:
    """Read a JSON body, or a form with the parts `request` and `sources`."""
    if not is_multipart(request.headers):
        yield RawRequest(parse_object(await request.body(), "The request"))
        return
    async with read_form(request, max_files=2) as form:
        names = [name for name, _ in form.multi_items()]
        wrong = [name for name in names if name not in ("request", "sources") or names.count(name) > 1]
        if wrong:
            raise InvalidInputError(f"Unexpected part {wrong[0]!r}. Send one `request` (JSON) and one `sources`.")
        fields, sources = form.get("request", "{}"), form.get("sources")
        if isinstance(sources, str):
            raise InvalidInputError("`sources` must be sent as a file: with curl, -F sources=@ops.tar.gz.")
        text = await read_part(request, fields)
        yield RawRequest(parse_object(text, "The request"), sources.file if sources else None)


@asynccontextmanager
async def read_allowed_request(request: Request, caller: Caller) -> AsyncIterator[RawRequest]:
    """Read a request that the caller may make. A reader may only have an official wheel repacked: that runs no code."""
    if caller.may(Scope.BUILD):
        async with read_request(request) as raw:
            yield raw
        return
    fields: Mapping[str, Any] = {}
    if not is_multipart(request.headers):
        with suppress(TooLargeError):
            fields = parse_object(await read_body(request, SMALL_BODY_BYTES), "The request")
    given = {name for name, value in fields.items() if value is not None}
    if not given or not given <= _FIELDS_OF_A_REPACK or fields.get("kind") not in (None, "libtensorflow"):
        caller.require(Scope.BUILD)
    yield RawRequest(fields)


def submit_request(farm: Farm, catalog: Catalog, raw: RawRequest, submitter: str) -> Submission:
    """Plan the request, and submit the plan."""
    with closing(_new_tree(farm)) as tree:
        planned, record = _plan(farm, catalog, raw, tree)
        return submit_plan(
            farm, planned.plan, submitter, sources=tree.tar_chunks(), warnings=planned.warnings, request=record
        )


def submit_plan(
    farm: Farm,
    plan: Plan,
    submitter: str,
    *,
    sources: Iterable[bytes] = (),
    warnings: Sequence[Finding] = (),
    request: Record = None,
) -> Submission:
    """Share the plan's live build, or store its sources and queue one, within the submitter's quota.

    If the plan has a result with reports by an older checker, what is queued only checks that result again.
    """
    submission = join(farm.database, plan, submitter, warnings, request)
    if submission is None:
        require_room(farm.database, submitter, farm.settings.max_queued_builds)
        if plan.sources:
            farm.blobs.put(sources)
        plan = plan.with_recheck(find_outdated_result(farm.database, plan))
        submission = submit(
            farm.database, plan, submitter, warnings, request, max_queued=farm.settings.max_queued_builds
        )
        announce_work(farm.celery, plan.queue)
    SUBMISSIONS.labels(str(submission.cached).lower()).inc()
    return submission


def plan_request(farm: Farm, catalog: Catalog, raw: RawRequest) -> tuple[PlannedRequest, Record]:
    """Plan the request, without storing or queueing anything, and return its record too."""
    with closing(_new_tree(farm)) as tree:
        return _plan(farm, catalog, raw, tree)


def _new_tree(farm: Farm) -> SourceTree:
    return SourceTree(TreeLimits(unpacked_bytes=farm.settings.max_unpacked_size, files=farm.settings.max_files))


def _plan(farm: Farm, catalog: Catalog, raw: RawRequest, tree: SourceTree) -> tuple[PlannedRequest, Record]:
    fields = dict(raw.fields)
    inline = fields.pop("sources", None)
    if raw.archive and inline is not None:
        raise InvalidInputError("The request has `sources` twice: inline and as an archive. Send one.")
    if raw.archive:
        read_archive(raw.archive, tree, fields)
    elif inline is not None:
        read_inline(parse_inline_sources(inline).files, tree)
    elif not (fields.get("patches") and fields.get("from_source") is not None):
        request = parse_request(fields)
        return plan_build(catalog, request, None), request.record
    omissions = take_omissions(tree)
    warnings = unread_project_files(tree, omissions, says_what_to_build=bool(fields.keys() & _FIELDS_OF_A_PROJECT))
    try:
        request = patch_and_parse(fields, tree, farm.settings.max_text_size)
        warnings += files_left_out(omissions, request, tree)
        to_plan = with_tensorflow_patches(request, tree)
        planned = plan_build(catalog, to_plan, Sources(tree, tree.digest()))
    except InvalidInputError as error:
        # A file that was not sent, or not read, is often the cause.
        raise type(error)(" ".join([str(error), *(f"{one.message} {one.fix}" for one in warnings)])) from error
    return PlannedRequest(planned.plan, [*planned.warnings, *warnings]), request.record
