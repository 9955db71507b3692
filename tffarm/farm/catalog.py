"""The catalog of a running farm, which answers the planner from the database and from the package indexes."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial

from packaging.version import Version
from pydantic import BaseModel

from tffarm.disk.tools import Tools
from tffarm.errors import InvalidInputError, NotFoundError, UnavailableError
from tffarm.farm.db import records, uploads, wheel_index, workers
from tffarm.farm.db.database import Database
from tffarm.farm.db.metadata_cache import DatabaseMetadataCache
from tffarm.farm.storage.blobs import BlobStore
from tffarm.model.plan import StoredResult
from tffarm.model.wheels.job import PackedWheel
from tffarm.platforms import Platform
from tffarm.results import Build
from tffarm.settings import Settings
from tffarm.targets.built_wheels import environment_around
from tffarm.targets.conda_releases import CondaReleases
from tffarm.targets.cuda import CudaImage
from tffarm.targets.cuda_packages import solve_toolkit
from tffarm.targets.downloads import DownloadError, read_location
from tffarm.targets.environments import Environment, EnvironmentSpec
from tffarm.targets.index import Index
from tffarm.targets.metadata_cache import get_or_fetch
from tffarm.targets.packages import PackageSet
from tffarm.targets.releases import Releases
from tffarm.targets.resolution import resolve_environment
from tffarm.targets.source_releases import source_location
from tffarm.targets.uploads.facts import StoredUpload
from tffarm.targets.uploads.records import recorded_native_id
from tffarm.targets.wheel import Wheel


class _SourceArchive(BaseModel):
    sha256: str


class _Solution(BaseModel):
    sets: dict[str, PackageSet]


class FarmCatalog:
    """Implements `planning.catalog.Catalog`. What it fetches over the network is kept in the metadata cache."""

    def __init__(self, settings: Settings, database: Database, blobs: BlobStore) -> None:
        self._blobs = blobs
        self._settings = settings
        self._database = database
        self._refresh = timedelta(seconds=settings.refresh_seconds)
        self._cache = DatabaseMetadataCache(database)
        self._index = Index(settings.index_url, Tools(settings.tools_dir, settings.max_tools_size))
        self.releases = Releases(self._index, self._cache, self._refresh)
        self.conda = CondaReleases(settings.conda_channel, self._cache, self._refresh)

    def solve(self, specs: Sequence[str], platform: Platform, *, glibc: str | None = None) -> PackageSet:
        specs = sorted(set(specs))

        def fetch() -> PackageSet:
            from tffarm.targets.conda import solve_packages

            packages = solve_packages(specs, platform.traits.conda_subdir, self._settings.conda_channel, glibc=glibc)
            return PackageSet(name="requested", packages=packages)

        key = f"packages {platform} {specs}" + (f" glibc {glibc}" if glibc else "")
        return get_or_fetch(self._cache, key, PackageSet, fetch, max_age=self._refresh)

    def environment(self, spec: EnvironmentSpec) -> Environment:
        """The first answer is kept for ever, so that a target has one environment and builds keep their keys."""

        def fetch() -> Environment:
            solve = self.conda.solve if spec.conda else partial(self.solve, glibc="2.28")
            return resolve_environment(self._index, solve, spec)

        key = f"environment {spec.tensorflow.sha256} {spec.python} {sorted(spec.requirements)} {sorted(spec.newest)}"
        return get_or_fetch(self._cache, key, Environment, fetch, max_age=None)

    def native_id(self, wheel: Wheel, platform: Platform) -> str:
        """Return the digest of a wheel's headers and libraries, or raise NotFoundError if the index has deleted it."""
        if Version(wheel.version) not in self.releases.versions(platform, wheel.distribution, yanked=True):
            raise NotFoundError(f"The package index no longer has {wheel.filename}.")
        return recorded_native_id(self._index, self._cache, wheel)

    def source_digest(self, version: str) -> str:
        location = source_location(self._settings.bazel, version)

        def fetch() -> _SourceArchive:
            digest = hashlib.sha256()
            try:
                for chunk in read_location(location):
                    digest.update(chunk)
            except DownloadError as error:
                # The location may hold a password.
                raise UnavailableError(
                    f"The source of TensorFlow {version} {error}. Check TFFARM_BAZEL_TENSORFLOW_SOURCE."
                ) from error
            return _SourceArchive(sha256=digest.hexdigest())

        return get_or_fetch(self._cache, f"source {location}", _SourceArchive, fetch, max_age=self._refresh).sha256

    def built_environment(self, filename: str, sha256: str) -> EnvironmentSpec:
        def fetch() -> EnvironmentSpec:
            with self._blobs.open(sha256) as file:
                return environment_around(file, filename, sha256)

        return get_or_fetch(self._cache, f"built wheel {sha256} {filename}", EnvironmentSpec, fetch, max_age=None)

    def cuda_images(self) -> Mapping[str, CudaImage]:
        return workers.cuda_images(self._database)

    def can_pull(self) -> bool:
        return workers.has_docker(self._database)

    def cuda_packages(self, version: str) -> dict[str, PackageSet]:
        return self._solve_once(f"cuda {version}", lambda: solve_toolkit(version, self._solve_for_worker))

    def bazel_packages(self, specs: Sequence[str]) -> PackageSet | None:
        def solve() -> dict[str, PackageSet]:
            return {"bazel": PackageSet(name="bazel", packages=self._solve_for_worker(specs, "2.28"))}

        try:
            return self._solve_once(" ".join(specs), solve).get("bazel")
        except UnavailableError:
            return None

    def _solve_for_worker(self, specs: Sequence[str], glibc: str | None) -> tuple[str, ...]:
        from tffarm.targets.conda import solve_packages

        subdir = Platform.LINUX_X86_64.traits.conda_subdir
        return solve_packages(specs, subdir, self._settings.conda_channel, glibc=glibc)

    def _solve_once(self, name: str, solve: Callable[[], dict[str, PackageSet]]) -> dict[str, PackageSet]:
        """A solution is kept for ever, as a lock file would be. A channel that has none is asked again."""
        key = f"{name} {self._settings.conda_channel}"

        def fetch() -> _Solution:
            try:
                return get_or_fetch(
                    self._cache, f"{key} solution", _Solution, lambda: _Solution(sets=solve()), max_age=None
                )
            except InvalidInputError:
                return _Solution(sets={})

        return get_or_fetch(self._cache, key, _Solution, fetch, max_age=self._refresh).sets

    def has_gpu(self, image: str | None) -> bool:
        return workers.has_gpu(self._database, image)

    def build(self, build_id: str) -> Build:
        return records.get_build(self._database, build_id)

    def result(self, build_id: str) -> StoredResult:
        return records.get_result(self._database, build_id)

    def upload(self, upload_id: str) -> StoredUpload:
        return uploads.use(self._database, upload_id)

    def wheels(self, project: str) -> Sequence[PackedWheel]:
        return wheel_index.wheels_of(self._database, project)
