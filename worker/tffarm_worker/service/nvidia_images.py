"""Providing NVIDIA's image of a CUDA toolkit, which a worker pulls for the first build that needs it.

A plan names the image by its tag, and NVIDIA moves tags. So the first worker to get the image pins its content in the
database, and from then on every worker builds in that content or not at all. One key thus has one toolkit.
"""

from collections.abc import Iterator

from docker.errors import ImageNotFound
from docker.models.images import Image
from pydantic import BaseModel

from tffarm.errors import InvalidInputError, OtherVersionError
from tffarm.farm.db.database import Database
from tffarm.farm.db.metadata_cache import DatabaseMetadataCache
from tffarm.results import FailureKind
from tffarm.settings import Settings
from tffarm_worker.context.failures import BuildFailedError, failed
from tffarm_worker.context.journal import Journal
from tffarm_worker.sandboxes.docker import DockerBackend, engine_errors
from tffarm_worker.sandboxes.images import check_cuda_image
from tffarm_worker.sandboxes.pulls import PullRefusedError, pull_image
from tffarm_worker.sandboxes.sandbox import Backend


class _Pin(BaseModel):
    digest: str
    """That of its manifest in the registry, or its id if it was loaded from a file."""
    layers: list[str]
    """The digests of its content. Unlike the other, they are the same in every registry and engine."""


class NvidiaImage:
    """The image that one build needs."""

    def __init__(
        self, name: str, version: str, settings: Settings, database: Database, backend: Backend, journal: Journal
    ) -> None:
        if not isinstance(backend, DockerBackend):
            raise OtherVersionError
        self._name = name
        self._version = version
        self._settings = settings
        self._cache = DatabaseMetadataCache(database)
        self._backend = backend
        self._journal = journal
        self._causes: list[str] = []

    def provide(self) -> tuple[str, dict[str, str]]:
        """Return the image's id in this worker's engine, and the digest that the farm has pinned, by name."""
        key = f"image {self._name}"
        stored = self._cache.get(key)
        pin = _Pin.model_validate_json(stored.json if stored else self._cache.put_first(key, self._new_pin()))
        for _, image in self._candidates(pin.digest):
            if _layers(image) == pin.layers:
                return str(image.id), {self._name: pin.digest.removeprefix("sha256:")}
        self._causes.append(f"This farm builds only in the content that it first got under that name, {pin.digest}")
        raise self._failure()

    def _new_pin(self) -> str:
        for reference, image in self._candidates(None):
            try:
                check_cuda_image(str(image.id), self._version, self._settings, self._backend)
            except InvalidInputError as error:
                self._causes.append(f"{reference} is not NVIDIA's: {error}")
                continue
            digests = [one.partition("@")[2] for one in image.attrs.get("RepoDigests") or ()]
            return _Pin(digest=next(iter(digests), str(image.id)), layers=_layers(image)).model_dump_json()
        raise self._failure()

    def _candidates(self, digest: str | None) -> Iterator[tuple[str, Image]]:
        """Yield the images that may be the one, with their references: the engine's own, and then each registry's."""
        references = []
        for registry in self._settings.cuda_registries:
            if digest:
                references.append(f"{registry}/{self._name.partition(':')[0]}@{digest}")
            # A copy that was pushed to another registry may have another digest there.
            references.append(f"{registry}/{self._name}")
        for reference in (*references, self._name):
            if image := self._local(reference):
                yield reference, image
        for reference in references:
            if image := self._pull(reference):
                yield reference, image

    def _local(self, reference: str) -> Image | None:
        with engine_errors("look up an image"):
            try:
                return self._backend.client.images.get(reference)
            except ImageNotFound:
                return None

    def _pull(self, reference: str) -> Image | None:
        """Pull an image, or note why the registry does not give it."""
        journal = self._journal
        with journal.step("pull", FailureKind.DEPENDENCY), journal.untimed():
            try:
                pull_image(reference, journal.progress, journal.check)
            except PullRefusedError as error:
                self._causes.append(f"Docker cannot pull {reference}: {str(error).strip().rstrip('.')}")
                journal.progress(f"{self._causes[-1]}.")
                return None
        return self._local(reference)

    def _failure(self) -> BuildFailedError:
        lines = [
            f"CUDA {self._version} comes in NVIDIA's image {self._name}, which the worker cannot get.",
            *(f"{cause}." for cause in dict.fromkeys(self._causes)),
            "The farm's operator can name a registry that has it in TFFARM_CUDA_REGISTRIES, copy it to the worker's "
            f"engine with `docker load`, or name any devel image of CUDA {self._version} in TFFARM_CUDA_IMAGES.",
        ]
        return failed(FailureKind.DEPENDENCY, "\n".join(lines))


def _layers(image: Image) -> list[str]:
    return list(image.attrs["RootFS"]["Layers"])
