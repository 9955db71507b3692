"""A farm's HTTP API, as typed Python."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote
from uuid import uuid4

import httpx
from pydantic import BaseModel, RootModel, ValidationError

from tffarm.errors import FarmError, InvalidInputError, UnavailableError, error_for
from tffarm.linkcheck.report import Finding, LinkCheck
from tffarm.reports import Readiness
from tffarm.results import Artifact, Build, BuildPage, DryRun, Targets
from tffarm.sources.packing import packed

if TYPE_CHECKING:
    from tffarm.admin_client import AdminClient

Model = TypeVar("Model", bound=BaseModel)
Sources = Path | str | IO[bytes]
"""A folder, a file, or an archive by its path or open."""

# Below the idle time after which proxies commonly drop a connection.
_SECONDS_OF_ONE_WAIT = 30


class Client:
    """Every method raises a `FarmError` whose message names the cause. A build that failed is not an error."""

    def __init__(self, url: str, token: str | None = None) -> None:
        self.url = url
        try:
            self._http = httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {token.strip()}"} if token else {},
                timeout=httpx.Timeout(None, connect=10),
                # Loading the certificates takes longer than a cache hit does.
                verify=url.lower().startswith("https"),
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
        """Tokens, pins, eviction and verification."""
        from tffarm.admin_client import AdminClient

        return AdminClient(self)

    def submit(self, request: Mapping[str, Any], sources: Sources | None = None, *, wait: float = 0) -> Build:
        """`request` has the fields of docs/requests.md."""
        return self._order(Build, "/v1/builds", request, sources, {"wait": wait})

    def dry_run(self, request: Mapping[str, Any], sources: Sources | None = None) -> DryRun:
        return self._order(DryRun, "/v1/dry-runs", request, sources, {})

    def build(self, request: Mapping[str, Any], sources: Sources | None = None) -> Build:
        """Submit, and wait for the end."""
        return self.wait(self.submit(request, sources, wait=_SECONDS_OF_ONE_WAIT))

    def wait(self, build: Build | str) -> Build:
        latest = build = self.get(build) if isinstance(build, str) else build
        while not latest.state.has_ended:
            latest = self.get(build.id, wait=_SECONDS_OF_ONE_WAIT)
        return latest.model_copy(update={"cached": build.cached})

    def get(self, build: Build | str, *, wait: float = 0) -> Build:
        return self.call(Build, "GET", build_path(build), params={"wait": wait})

    def builds(self, *, limit: int = 50, after: str | None = None, **filters: str | None) -> BuildPage:
        """Newest first. The filters are `state`, `kind`, `tensorflow`, `platform` and `cuda`."""
        params = {
            name: value for name, value in {"limit": limit, "after": after, **filters}.items() if value is not None
        }
        return self.call(BuildPage, "GET", "/v1/builds", params=params)

    def log(self, build: Build | str, *, follow: bool = False) -> Iterator[str]:
        with self.stream("GET", f"{build_path(build)}/log", params={"follow": follow}) as response:
            yield from response.iter_text()

    def cancel(self, build: Build | str, *, force: bool = False) -> Build:
        """Withdraw your own request, or with `force`, as an admin, everybody's."""
        return self.call(Build, "POST", f"{build_path(build)}/cancel", params={"force": force})

    def targets(self) -> Targets:
        return self.call(Targets, "GET", "/v1/targets")

    def readiness(self) -> Readiness:
        """Which of the farm's parts work. A farm that is not ready answers this too."""
        try:
            return Readiness.model_validate_json(self._http.get("/readyz").content)
        except httpx.HTTPError as error:
            raise UnavailableError(f"No answer from a farm at {self.url}: {error}") from error
        except ValidationError:
            # Asked again for the refusal: a wrong Host, or a proxy's page.
            return self.call(Readiness, "GET", "/readyz")

    def wheels(
        self,
        builds: Iterable[Build | str],
        *,
        name: str | None = None,
        version: str | None = None,
        distribution: str | None = None,
    ) -> list[Build]:
        """Pack builds that succeeded into one wheel for each platform, and wait for those."""
        request = {"builds": [*map(_id, builds)], "name": name, "version": version, "distribution": distribution}
        packing = self.call(RootModel[list[Build]], "POST", "/v1/wheels", json=request).root
        return [self.wait(build) for build in packing]

    def check(self, file: Path | str, **against: str) -> list[LinkCheck]:
        """A report for each binary in the file. `against` takes the options of `tffarm check`, such as `gpu`."""
        try:
            upload = Path(file).open("rb")  # noqa: SIM115
        except OSError as error:
            raise InvalidInputError(f"Cannot read {file}: {error.strerror}.") from error
        with upload:
            form = {"data": {"request": json.dumps(against)}, "files": {"file": (Path(file).name, upload)}}
            return self.call(RootModel[list[LinkCheck]], "POST", "/v1/checks", **form).root

    def explain(self, text: str) -> list[Finding]:
        """The known causes that an error message or a log shows."""
        content = text.encode(errors="replace")
        return self.call(RootModel[list[Finding]], "POST", "/v1/explanations", content=content).root

    def download(
        self, artifact: Artifact, folder: Path | str, progress: Callable[[int], object] = lambda size: None
    ) -> Path:
        """The file appears only when it is whole and has its digest. `progress` is told the size of each piece."""
        destination = Path(folder, Path(artifact.name).name)
        partial = destination.with_name(f".{uuid4().hex}.partial")
        digest = hashlib.sha256()
        try:
            destination.parent.mkdir(parents=True, exist_ok=True)
            try:
                # A linker makes libraries executable, as it does programs.
                partial.touch(0o666 if artifact.name.endswith((".tar.gz", ".whl")) else 0o777)
                with partial.open("wb") as file, self.stream("GET", artifact.url) as response:
                    for chunk in response.iter_bytes(1 << 20):
                        digest.update(chunk)
                        progress(file.write(chunk))
                if digest.hexdigest() != artifact.sha256:
                    raise UnavailableError(f"{artifact.name} arrived damaged: its SHA-256 is not the build's.")
                return partial.replace(destination)
            finally:
                partial.unlink(missing_ok=True)
        except FileExistsError as error:
            raise InvalidInputError(f"Cannot write into {folder}, which is not a folder.") from error
        except OSError as error:
            raise InvalidInputError(f"Cannot write {destination}: {error.strerror}.") from error

    def call(self, model: type[Model], method: str, path: str, **options: Any) -> Model:
        """Any route, with httpx's options."""
        with self.stream(method, path, **options) as response:
            try:
                return model.model_validate_json(response.read())
            except ValidationError as error:
                raise UnavailableError(f"What answers at {self.url} is not a tffarm.") from error

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.HTTPError as error:
            raise UnavailableError(f"No answer from a farm at {self.url}: {error}") from error

    def _order(
        self,
        model: type[Model],
        path: str,
        request: Mapping[str, Any],
        sources: Sources | None,
        params: dict[str, float],
    ) -> Model:
        if sources is None:
            return self.call(model, "POST", path, params=params, json=request)
        with packed(Path(sources), request) if isinstance(sources, Path | str) else nullcontext(sources) as archive:
            form = {"data": {"request": json.dumps(request)}, "files": {"sources": ("sources", archive)}}
            return self.call(model, "POST", path, params=params, **form)

    def _refusal(self, response: httpx.Response) -> FarmError:
        status = response.status_code
        if response.headers.get("Content-Type") != "application/problem+json":
            return UnavailableError(f"What answers at {self.url} is not a tffarm: {status} {response.reason_phrase}.")
        return error_for(status)(json.loads(response.read())["detail"])


def _id(build: Build | str) -> str:
    return build if isinstance(build, str) else build.id


def build_path(build: Build | str) -> str:
    return f"/v1/builds/{quote(_id(build), safe='') or '-'}"
