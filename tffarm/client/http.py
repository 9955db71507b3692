"""The typed Python client of a farm's HTTP API."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, RootModel, ValidationError

from tffarm.client.destinations import Download, Writer
from tffarm.client.outages import OUTAGE_STATUSES, OutageError, retry_with_backoff
from tffarm.client.packing.clones import local_sources
from tffarm.client.packing.upload import packed
from tffarm.errors import FarmError, InvalidInputError, NotFoundError, UnavailableError, error_for
from tffarm.linkcheck.report import Finding, LinkCheck
from tffarm.results import (
    Artifact,
    Attachment,
    Build,
    BuildPage,
    Collection,
    DryRun,
    NewToken,
    Readiness,
    Targets,
    Token,
    TokenList,
    Upload,
    UploadLimits,
    UploadList,
    Verification,
)

Model = TypeVar("Model", bound=BaseModel)
Sources = Path | str | IO[bytes]
"""The sources of a build: the path of a folder, a file or an archive, a git address, or an open archive."""

# This is shorter than the idle time after which proxies commonly drop a connection.
_LONG_POLL_SECONDS = 50
# A connection may die silently. A stream that is idle for this long is reconnected.
_STREAM_TIMEOUT = httpx.Timeout(2 * _LONG_POLL_SECONDS, connect=10)
_LOG_RETRY_SECONDS = 0.5
_FINISHED_LOG_RETRIES = 10
_MAX_RECENT_BUILDS = 500


class _RedirectedError(UnavailableError):
    """The farm has answered a download with the blob's signed address, which is this error's text."""


class Client:
    """A client of one farm.

    Every method raises a `FarmError` whose message names the cause. A build that failed is a result, not an error.
    """

    def __init__(
        self, url: str, token: str | None = None, *, outage_seconds: float = 120, unix_socket: str | None = None
    ) -> None:
        """Methods that wait for a build or download it keep retrying through an outage of up to `outage_seconds`."""
        self.url = url
        self.outage_seconds = outage_seconds
        self._submitted: set[str] = set()
        try:
            self._http = httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {token.strip()}"} if token else {},
                timeout=httpx.Timeout(None, connect=10),
                # Loading the certificates takes longer than a cache hit does.
                verify=url.lower().startswith("https"),
                transport=httpx.HTTPTransport(uds=unix_socket, verify=False) if unix_socket else None,
                trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise InvalidInputError(f"The farm's address {url!r}, or its token, is not valid.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._http.close()

    @property
    def admin(self) -> "AdminClient":
        """The client for the admin routes: tokens, pins, eviction and verification."""
        return AdminClient(self)

    def submit(self, request: Mapping[str, Any], sources: Sources | None = None, *, wait: float = 0) -> Build:
        """Submit a build, and wait up to `wait` seconds for it. docs/requests.md lists the fields of `request`."""
        build = self._post_request(Build, "/v1/builds", request, sources, {"wait": wait})
        self._submitted.add(build.id)
        return build

    def dry_run(self, request: Mapping[str, Any], sources: Sources | None = None) -> DryRun:
        return self._post_request(DryRun, "/v1/dry-runs", request, sources, {})

    def build(self, request: Mapping[str, Any], sources: Sources | None = None) -> Build:
        """Submit a build, and return it once it has ended."""
        return self.wait(self.submit(request, sources))

    def wait(self, build: Build | str) -> Build:
        latest = build = self.poll(build) if isinstance(build, str) else build
        while not latest.state.has_ended:
            latest = self.poll(build, wait=_LONG_POLL_SECONDS)
        return latest.model_copy(update={"cached": build.cached})

    def get(self, build: Build | str, *, wait: float = 0) -> Build:
        return self.call(Build, "GET", _build_path(build), params={"wait": wait, **_submission(build)})

    def poll(self, build: Build | str, *, wait: float = 0) -> Build:
        """Like `get`, but retry during an outage."""
        params = {"wait": wait, **_submission(build)}
        options = {"params": params, "timeout": httpx.Timeout(wait + _LONG_POLL_SECONDS, connect=10)}
        return retry_with_backoff(lambda: self.call(Build, "GET", _build_path(build), **options), self.outage_seconds)

    def builds(self, *, limit: int = 50, after: str | None = None, **filters: str | None) -> BuildPage:
        """Return a page of builds, newest first. Filter by `state`, `kind`, `tensorflow`, `platform` or `cuda`."""
        params = {
            name: value for name, value in {"limit": limit, "after": after, **filters}.items() if value is not None
        }
        return self.call(BuildPage, "GET", "/v1/builds", params=params)

    def log(self, build: Build | str, *, follow: bool = False) -> Iterator[str]:
        """Yield the log in chunks. With `follow`, continue until the build ends, reconnecting if necessary."""
        path, yielded, tries_left = f"{_build_path(build)}/log", 0, _FINISHED_LOG_RETRIES
        while True:
            position = 0
            try:
                with self.stream("GET", path, params={"follow": follow}, timeout=_STREAM_TIMEOUT) as response:
                    for text in response.iter_text():
                        unseen = text[yielded - position :]
                        if unseen:
                            yielded += len(unseen)
                            yield unseen
                        position += len(text)
                return
            except OutageError:
                if not follow or not tries_left:
                    raise
            time.sleep(_LOG_RETRY_SECONDS)
            if self.poll(build).state.has_ended:
                tries_left -= 1

    def cancel(self, build: Build | str, *, force: bool = False, only_this: bool = False) -> Build:
        """Withdraw your requests for a build, or with `only_this` the one that `submit` answered with `build`.

        With `force`, an admin cancels the build for all who requested it.
        """
        params = {"force": force, "only_this": only_this, **_submission(build)}
        return self.call(Build, "POST", f"{_build_path(build)}/cancel", params=params)

    def targets(self) -> Targets:
        return self.call(Targets, "GET", "/v1/targets")

    def tensorflows(self) -> list[Upload]:
        """Return the uploaded TensorFlows, newest first. `tffarm.client.tensorflows.ensure_uploaded` adds one."""
        return self.call(UploadList, "GET", "/v1/tensorflows").tensorflows

    def tensorflow(self, upload_id: str) -> Upload:
        return self.call(Upload, "GET", f"/v1/tensorflows/{quote(upload_id, safe='') or '-'}")

    def remove_tensorflow(self, upload_id: str) -> Upload:
        return self.call(Upload, "DELETE", f"/v1/tensorflows/{quote(upload_id, safe='') or '-'}")

    def limits(self, **options: Any) -> UploadLimits | None:
        """Return the farm's upload limits, or None on an error, which the next request will then report."""
        with suppress(FarmError):
            return self.call(RootModel[UploadLimits], "GET", "/v1/limits", **options).root
        return None

    def readiness(self) -> Readiness:
        """Return which of the farm's components work. This also succeeds for a farm that is not ready."""
        try:
            return Readiness.model_validate_json(self._http.get("/readyz").content)
        except httpx.HTTPError as error:
            raise UnavailableError(f"No answer from a farm at {self.url}: {error}") from error
        except ValidationError:
            # This is some other error, such as a wrong Host or a proxy's page. Repeat the request to raise it.
            return self.call(Readiness, "GET", "/readyz")

    def wheels(
        self,
        builds: Iterable[Build | str],
        *,
        name: str | None = None,
        version: str | None = None,
        distribution: str | None = None,
    ) -> list[Build]:
        """Pack successful builds into one wheel for each platform, and return the wheels' builds once they end."""
        request = {"builds": [*map(_id, builds)], "name": name, "version": version, "distribution": distribution}
        packing = retry_with_backoff(
            lambda: self.call(RootModel[list[Build]], "POST", "/v1/wheels", json=request).root,
            self.outage_seconds,
            retry_farm_errors=False,
        )
        return [self.wait(build) for build in packing]

    def check(self, file: Path | str, **against: str) -> list[LinkCheck]:
        """Link-check each binary in the file. `against` takes the options of `tffarm check`, such as `gpu`."""
        try:
            upload = Path(file).open("rb")  # noqa: SIM115
        except OSError as error:
            raise InvalidInputError(f"Cannot read {file}: {error.strerror}.") from error
        with upload:
            form = {"data": {"request": json.dumps(against)}, "files": {"file": (Path(file).name, upload)}}
            return self.call(RootModel[list[LinkCheck]], "POST", "/v1/checks", **form).root

    def explain(self, text: str) -> list[Finding]:
        """Return the known causes of the errors in an error message or a log."""
        content = text.encode(errors="replace")
        return self.call(RootModel[list[Finding]], "POST", "/v1/explanations", content=content).root

    def download(
        self, artifact: Artifact, folder: Path | str, progress: Callable[[int], object] = lambda size: None
    ) -> Path:
        """Download an artifact to its name below a folder, and return its path.

        `progress` is called with each chunk's size. The file appears only once it is complete and its digest is
        verified. It replaces an existing file only if that is an earlier output, or if the artifact is an op library
        of a build that this client submitted. Anything else raises `ConflictError`.
        """
        address = re.fullmatch(r"/v1/builds/([^/]+)/artifacts/.+", artifact.url)
        if not address:
            raise NotFoundError(f"{artifact.url} is not the address of a build's artifact.")
        return self.download_all([Download(self.poll(address[1]), artifact, Path(folder))], progress)[0]

    def download_all(
        self, downloads: Sequence[Download], progress: Callable[[int], object] = lambda size: None
    ) -> list[Path]:
        """Write all the downloads or none, and return their paths."""

        def recent_builds(kind: str) -> list[Build]:
            return self.builds(kind=kind, state="succeeded", limit=_MAX_RECENT_BUILDS).builds

        Writer(
            fetch=lambda artifact, file: self.fetch(artifact, file, progress),
            was_submitted=lambda build: build.id in self._submitted,
            recent_builds=cache(lambda kind: retry_with_backoff(lambda: recent_builds(kind), self.outage_seconds)),
        ).write(downloads)
        return [download.path for download in downloads]

    def fetch(self, file: Attachment, path: Path, progress: Callable[[int], object] = lambda size: None) -> None:
        """Write an attachment or an artifact to exactly this path, whatever is there, and verify its digest."""

        def download(**params: bool) -> None:
            _save(self.stream("GET", file.url, params=params, timeout=_STREAM_TIMEOUT), file, path, progress)

        try:
            return retry_with_backoff(partial(download, redirect=True), self.outage_seconds)
        except _RedirectedError as signed_url:
            with suppress(httpx.HTTPError, httpx.InvalidURL, UnavailableError, OSError, ImportError):
                return _save(httpx.stream("GET", str(signed_url), timeout=_STREAM_TIMEOUT), file, path, progress)
        # The bucket may be out of reach from here, and only the farm itself retires a damaged blob.
        return retry_with_backoff(download, self.outage_seconds)

    def call(self, model: type[Model], method: str, path: str, **options: Any) -> Model:
        """Call any route, and parse the response as `model`. `options` are passed to httpx."""
        with self.stream(method, path, **options) as response:
            try:
                return model.model_validate_json(response.read())
            except ValidationError as error:
                raise UnavailableError(f"What answers at {self.url} is not a tffarm.") from error

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if response.status_code == httpx.codes.TEMPORARY_REDIRECT and "ETag" in response.headers:
                    raise _RedirectedError(response.headers["Location"])
                if not response.is_success:
                    raise self._error_from(response)
                yield response
        except (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError, httpx.ProxyError) as error:
            raise OutageError(f"No answer from a farm at {self.url}: {error}") from error
        except httpx.HTTPError as error:
            raise UnavailableError(f"No answer from a farm at {self.url}: {error}") from error

    def _post_request(
        self,
        model: type[Model],
        path: str,
        request: Mapping[str, Any],
        sources: Sources | None,
        params: dict[str, float],
    ) -> Model:
        if sources is None:
            return self.call(model, "POST", path, params=params, json=request)
        with ExitStack() as stack:
            if isinstance(sources, Path | str):
                local = stack.enter_context(local_sources(sources))
                request = {**request, **local.fields}
                sources = stack.enter_context(packed(local.path, request, self.limits))
            form = {"data": {"request": json.dumps(request)}, "files": {"sources": ("sources", sources)}}
            return self.call(model, "POST", path, params=params, **form)

    def _error_from(self, response: httpx.Response) -> FarmError:
        status = response.status_code
        if response.headers.get("Content-Type") != "application/problem+json":
            answer = f"{status} {response.reason_phrase}"
            if status in OUTAGE_STATUSES:
                return OutageError(f"No answer from a farm at {self.url}: {answer}.")
            return UnavailableError(f"What answers at {self.url} is not a tffarm: {answer}.")
        detail = json.loads(response.read())["detail"]
        return OutageError(detail, is_from_the_farm=True) if status in OUTAGE_STATUSES else error_for(status)(detail)


def _save(
    stream: AbstractContextManager[httpx.Response], artifact: Attachment, path: Path, progress: Callable[[int], object]
) -> None:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        try:
            with stream as response:
                for chunk in response.iter_bytes(1 << 20):
                    digest.update(chunk)
                    progress(file.write(chunk))
            if digest.hexdigest() != artifact.sha256:
                raise UnavailableError(f"{artifact.name} arrived damaged: its SHA-256 is not the build's.")
        except (UnavailableError, httpx.HTTPError):
            if file.tell():
                progress(-file.tell())
            raise


def _id(build: Build | str) -> str:
    return build if isinstance(build, str) else build.id


def _submission(build: Build | str) -> dict[str, int]:
    """Return the query that keeps a shared build's warnings those of the request that it was the answer to."""
    return {"submission": build.submission} if isinstance(build, Build) and build.submission is not None else {}


def _build_path(build: Build | str) -> str:
    return f"/v1/builds/{quote(_id(build), safe='') or '-'}"


@dataclass(frozen=True)
class AdminClient:
    """The routes that need the scope `admin`."""

    client: Client

    def create_token(self, name: str, scope: str = "build", *, expires_in: float | None = None) -> NewToken:
        """Create a token, which expires after `expires_in` seconds if that is given."""
        wanted = {"name": name, "scope": scope, "expires_in": expires_in}
        return self.client.call(NewToken, "POST", "/v1/tokens", json=wanted)

    def tokens(self) -> list[Token]:
        return self.client.call(TokenList, "GET", "/v1/tokens").tokens

    def revoke_token(self, name: str) -> Token:
        return self.client.call(Token, "DELETE", f"/v1/tokens/{quote(name, safe='') or '-'}")

    def pin(self, build: Build | str) -> Build:
        return self.client.call(Build, "PUT", f"{_build_path(build)}/pin")

    def unpin(self, build: Build | str) -> Build:
        return self.client.call(Build, "DELETE", f"{_build_path(build)}/pin")

    def gc(self, *, max_size: int | None = None, dry_run: bool = False) -> Collection:
        params = {"dry_run": dry_run, **({} if max_size is None else {"max_size": max_size})}
        return self.client.call(Collection, "POST", "/v1/storage/gc", params=params)

    def verify(self, *, dry_run: bool = False) -> Iterator[Verification]:
        """Yield a report for each batch of stored blobs. A batch is verified only when its report is requested."""
        after: str | None = ""
        while after is not None:
            params = {"after": after, "dry_run": dry_run}
            report = self.client.call(Verification, "POST", "/v1/storage/verify", params=params)
            yield report
            after = report.next
