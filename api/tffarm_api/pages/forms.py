"""The forms for submitting sources, checking a binary and explaining an error. Each keeps its input after an error."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, Any

from anyio import to_thread
from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import FormData, UploadFile

from tffarm.checker import Checker, CheckRequest
from tffarm.disk.tar import Member, Stream, write_tar
from tffarm.errors import FarmError, InvalidInputError, UnavailableError
from tffarm.farm.db.submissions import Submission
from tffarm.farm.instance import Farm
from tffarm.farm.planning.catalog import Catalog
from tffarm.linkcheck.explanations import explain
from tffarm.model.parsing import parse_object, split_list
from tffarm.platforms import Platform
from tffarm.sources.archive_formats import is_archive
from tffarm_api.bodies import read_form
from tffarm_api.dependencies import CatalogDep, FarmDep
from tffarm_api.pages.authentication import PageBuilder, PageReader
from tffarm_api.pages.rendering import page
from tffarm_api.pages.routing import filled_fields, page_router
from tffarm_api.routes.checks import CHECK_LIMITER
from tffarm_api.submissions import RawRequest, submit_request

router = page_router()


@router.get("/submit")
def show_submit_form(request: Request, catalog: CatalogDep, caller: PageBuilder) -> Response:
    return page(request, "submit", versions=_suggested_versions(catalog))


@router.post("/submit")
async def submit(request: Request, farm: FarmDep, catalog: CatalogDep, caller: PageBuilder) -> Response:
    async with read_form(request, max_files=farm.settings.max_files) as form:
        try:
            submission = await to_thread.run_sync(_submit_form, farm, catalog, form, caller.name)
        except FarmError as error:
            return page(request, "submit", error.status, error=str(error), given=filled_fields(form))
    query = f"?submission={submission.id}" if submission.id else ""
    return RedirectResponse(f"/builds/{submission.build_id}{query}", 303)


@router.get("/check")
def show_check_form(request: Request, catalog: CatalogDep, caller: PageReader) -> Response:
    return page(request, "check", versions=_suggested_versions(catalog))


@router.post("/check")
async def check(request: Request, farm: FarmDep, caller: PageReader) -> Response:
    async with read_form(request, max_files=1) as form:
        given = filled_fields(form)
        try:
            uploads = _chosen_files(form, "file")
            if not uploads:
                raise InvalidInputError("Choose a binary to check.")
            checker, upload = Checker(CheckRequest.parse(given), farm.settings), uploads[0]
            found = await to_thread.run_sync(checker.check_upload, upload.file, upload.filename, limiter=CHECK_LIMITER)
        except FarmError as error:
            return page(request, "check", error.status, error=str(error), given=given)
    return page(request, "check", reports=found, given=given)


@router.get("/explain")
def show_explain_form(request: Request, caller: PageReader) -> Response:
    return page(request, "explain")


@router.post("/explain")
async def explain_error(request: Request, caller: PageReader) -> Response:
    async with read_form(request, max_files=0) as form:
        given = filled_fields(form)
    if "text" not in given:
        return page(request, "explain", 422, error="Paste an error message or a log.")
    findings = await to_thread.run_sync(explain, given["text"], limiter=CHECK_LIMITER)
    return page(request, "explain", findings=findings, given=given)


def _suggested_versions(catalog: Catalog) -> list[str]:
    with suppress(UnavailableError):
        return [str(v) for v in reversed(catalog.releases.versions(Platform.LINUX_X86_64)) if not v.is_prerelease]
    return []


def _chosen_files(form: FormData, name: str) -> list[UploadFile]:
    """Return the files chosen in a file input. An empty input still sends a part, with no file name."""
    return [part for part in form.getlist(name) if isinstance(part, UploadFile) and part.filename]


def _submit_form(farm: Farm, catalog: Catalog, form: FormData, submitter: str) -> Submission:
    fields, uploads = _fields(filled_fields(form)), _chosen_files(form, "sources")
    if not uploads:
        raise InvalidInputError("Choose the source files, a folder or an archive.")
    with TemporaryFile() as scratch:
        is_packed = len(uploads) == 1 and is_archive(str(uploads[0].filename), uploads[0].file)
        archive = uploads[0].file if is_packed else _pack(uploads, scratch)
        return submit_request(farm, catalog, RawRequest(fields, archive), submitter)


def _fields(given: Mapping[str, str]) -> dict[str, Any]:
    """Return the request's fields. Blank inputs are left out, so that the sources' tffarm.toml can supply them."""
    fields = parse_object(given.get("request", "{}"), "The box of other fields", '{"cuda_compiler": "clang"}')
    fields |= {
        name: given[name] for name in ("tensorflow", "distribution", "platform", "test_command") if name in given
    }
    if "cuda" in given:
        fields["cuda"] = given["cuda"].lower()
    if "gpu_architectures" in given:
        fields["gpu_architectures"] = split_list(given["gpu_architectures"])
    if "test_requires" in given:
        fields["test_requires"] = [line for line in given["test_requires"].splitlines() if line.strip()]
    return fields


def _pack(uploads: Sequence[UploadFile], archive: IO[bytes]) -> IO[bytes]:
    """Pack the uploaded files as a tar. A browser sends all of a chosen folder, so Git's own files are left out."""
    members = (Member(str(upload.filename), Stream.of(upload.file)) for upload in uploads)
    write_tar((member for member in members if ".git" not in member.name.split("/")), archive)
    archive.seek(0)
    return archive
