"""The checks of this machine: its database, store, broker, folders and package sources."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile

import httpx
from rattler import Channel

from tffarm.cli.doctor.checks import Check, check, check_full, check_workers
from tffarm.errors import FarmError, UnavailableError
from tffarm.farm.db import ledger, tokens
from tffarm.farm.db.database import address_of
from tffarm.farm.instance import Farm, open_farm
from tffarm.farm.queue import broker_fault
from tffarm.farm.readiness import check_readiness
from tffarm.results import readable_size
from tffarm.settings import GIB, Settings
from tffarm.targets.index import Index
from tffarm.targets.packages import pinned

# One release of TensorFlow and one CUDA toolkit.
_ROOM_FOR_A_BUILD = 5 * GIB


def examine_machine(settings: Settings) -> Iterator[Check]:
    try:
        farm = open_farm(settings)
    except FarmError as error:
        yield Check("database", "failed", str(error))
    else:
        yield from _examine_state(farm)
    yield check("data folder", lambda: _room(settings.data_dir), otherwise="warning")
    yield check("tools folder", lambda: _room(settings.tools_dir), otherwise="warning")
    # These two are only warnings, since targets that are already downloaded build without them.
    yield check("package index", lambda: _try_index(settings), otherwise="warning")
    yield check("conda channel", lambda: _try_channel(settings), otherwise="warning")


def _examine_state(farm: Farm) -> Iterator[Check]:
    parts, settings = check_readiness(farm), farm.settings
    if "database" in parts.full:
        yield check_full("database")
    else:
        yield Check("database", "ok", f"{address_of(farm.database)}, up to date")
    # A trial write on a full disk would evict.
    yield check_full("storage") if "storage" in parts.full else check("storage", lambda: _try_store(farm))
    if parts.broker:
        yield Check("broker", "ok", settings.broker_url.partition(":")[0])
    else:
        yield Check("broker", "failed", f"Redis at TFFARM_BROKER_URL cannot be used: {broker_fault(farm.celery)}")
    yield check_workers(parts.workers)
    if settings.admin_token is None and not tokens.any_made(farm.database):
        yield Check("access", "ok", "no tokens, so open to this machine and closed to others")
    else:
        yield Check("access", "ok", "anyone may read" if settings.anonymous_read else "by token only")


def _try_store(farm: Farm) -> str:
    backend = farm.blobs.backend
    blob = backend.write([b"tffarm doctor\n"], lambda blob: None)
    fault = farm.blobs.fault(blob)
    backend.delete(blob.sha256)
    if fault:
        raise fault
    stored = readable_size(ledger.stored_bytes(farm.database))
    limit = farm.settings.max_storage_size
    return f"can be written and read; holds {stored}" + (
        ", with no limit" if limit is None else f" of {readable_size(limit)}"
    )


def _room(folder: Path) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=folder).close()
    free = shutil.disk_usage(folder).free
    if free < _ROOM_FOR_A_BUILD:
        raise UnavailableError(f"{folder} has only {readable_size(free)} free.")
    return f"{folder}, {readable_size(free)} free"


def _try_index(settings: Settings) -> str:
    if wheels := Index(settings.index_url).wheels("tensorflow"):
        return f"lists {len(wheels):,} wheels of tensorflow"
    raise UnavailableError("It lists no tensorflow. Check TFFARM_INDEX_URL.")


def _try_channel(settings: Settings) -> str:
    package = pinned("cpu/root").packages[0].partition("#")[0]
    try:
        address = f"{Channel(settings.conda_channel).base_url}{package}"
        with httpx.stream("GET", address, follow_redirects=True, timeout=10) as response:
            response.raise_for_status()
    except httpx.HTTPError as error:
        # The error's own text holds the address, and with it a mirror's credentials.
        raise UnavailableError(
            f"It failed with {type(error).__name__}. Check the network, TFFARM_CONDA_CHANNEL and SSL_CERT_FILE."
        ) from error
    return "answers"
