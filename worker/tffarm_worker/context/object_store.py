"""The entries of the object cache, which all workers share through the store. A fault here is only a miss."""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Self

from tffarm.errors import UnavailableError
from tffarm.farm.db import objects
from tffarm.farm.db.database import DATABASE_ERRORS, cause_of
from tffarm.farm.db.private_builds import make_private, submitter_of
from tffarm.farm.instance import Farm
from tffarm.farm.storage.blobs import LostBlobError
from tffarm.farm.storage.eviction import trim_objects
from tffarm.model.kinds import KINDS
from tffarm.model.plan import Plan
from tffarm_worker.context.journal import Journal

_READS_AT_ONCE = 8
_PRIVATE = "This build uses objects that its submitter's own builds made, so nobody else's request will get its result."

logger = logging.getLogger(__name__)


class ObjectStore:
    """The store as one attempt uses it. Entries are written in the background, and all are there once it is closed."""

    def __init__(self, farm: Farm, build_id: str, journal: Journal) -> None:
        self._farm = farm
        self._build_id = build_id
        self._journal = journal
        self._writer = ThreadPoolExecutor(1, "objects")
        self._used: set[str] = set()
        self._has_written = self._has_failed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._writer.shutdown()
        with self._unless_failing():
            if self._used and not self._has_failed:
                objects.note_use(self._farm.database, self._used)
            if self._has_written and not self._has_failed:
                trim_objects(self._farm.database, self._farm.blobs, self._farm.settings.max_object_cache_size)

    def of_team(self, plan: Plan) -> "Namespace":
        """Return the entries that every submitter gets. Nothing that was submitted may have run where they are made."""
        return Namespace(self, _toolchain_of(plan), is_private=False)

    def of_submitter(self, plan: Plan) -> "Namespace":
        """Return the entries of the build's own submitter. The first that is read makes the build private."""
        return Namespace(self, f"{_toolchain_of(plan)} {plan.job.kind} {plan.revision}", is_private=True)

    def get(self, prefix: str, keys: Sequence[str], *, is_private: bool) -> dict[str, bytes]:
        with self._unless_failing():
            if self._has_failed or not keys:
                return {}
            names = {self._name(prefix, key, is_private): key for key in keys}
            found = objects.find(self._farm.database, list(names))
            if not found or (is_private and not self._is_private):
                return {}
            self._used.update(found)
            with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
                contents = (map if self._farm.blobs.backend.keeps_files else pool.map)(self._read, found.values())
                return {names[name]: content for name, content in zip(found, contents, strict=True) if content}
        return {}

    def put(self, prefix: str, entries: Mapping[str, bytes], *, is_private: bool) -> None:
        def write() -> None:
            with self._unless_failing():
                # No build is evicted for an object's sake.
                disk, size = self._farm.blobs.backend.disk(), sum(map(len, entries.values()))
                if self._has_failed or (disk and disk.free < 2 * disk.margin + size):
                    return
                names = (self._name(prefix, key, is_private) for key in entries)
                blobs = [self._farm.blobs.put([content]) for content in entries.values()]
                objects.add(self._farm.database, dict(zip(names, blobs, strict=True)))
                self._has_written = True

        if entries:
            self._writer.submit(write)

    def wait_for_writes(self) -> None:
        self._writer.submit(lambda: None).result()

    @cached_property
    def _submitter(self) -> str:
        return submitter_of(self._farm.database, self._build_id)

    @cached_property
    def _is_private(self) -> bool:
        is_private = make_private(self._farm.database, self._build_id, self._submitter)
        if is_private:
            self._journal.write(f"{_PRIVATE}\n")
        return is_private

    def _name(self, prefix: str, key: str, is_private: bool) -> str:
        digest = hashlib.sha256(f"{prefix} {key}".encode(errors="replace")).hexdigest()
        return f"{digest}:{self._submitter}" if is_private else digest

    def _read(self, sha256: str) -> bytes | None:
        with suppress(LostBlobError), self._farm.blobs.open(sha256) as file:
            return file.read()
        return None

    @contextmanager
    def _unless_failing(self) -> Iterator[None]:
        try:
            yield
        except (*DATABASE_ERRORS, UnavailableError, OSError) as error:
            logger.warning("Going on without the object cache: %s", cause_of(error))
            self._has_failed = True


class Namespace:
    """The entries of one toolchain and TensorFlow, either the team's or one submitter's."""

    def __init__(self, store: ObjectStore, prefix: str, *, is_private: bool) -> None:
        self._store = store
        self._prefix = prefix
        self._is_private = is_private

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        return self._store.get(self._prefix, keys, is_private=self._is_private)

    def put(self, entries: Mapping[str, bytes]) -> None:
        """Store entries. This waits for those of the last call, so that they cannot pile up in memory."""
        self._store.wait_for_writes()
        self._store.put(self._prefix, entries, is_private=self._is_private)


def _toolchain_of(plan: Plan) -> str:
    # The GPUs are in the keys of the files that they affect.
    fields = plan.model_dump_json(include={"tensorflow", "cuda", "toolchain"})
    return f"{KINDS['op'].revision} {plan.target.model_dump_json(exclude={'gpu_architectures'})} {fields}"
