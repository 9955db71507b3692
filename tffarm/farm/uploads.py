"""Storing an uploaded TensorFlow, and answering whether the farm has one."""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import IO

from tffarm.disk.digests import Blob
from tffarm.errors import NotFoundError, TooLargeError
from tffarm.farm.db import uploads
from tffarm.farm.instance import Farm
from tffarm.farm.storage.blobs import LostBlobError
from tffarm.targets.uploads.facts import StoredUpload
from tffarm.targets.uploads.repacking import repack

logger = logging.getLogger(__name__)


def store_upload(farm: Farm, sent: IO[bytes], uploader: str) -> tuple[StoredUpload, bool]:
    """Store a wheel or a tar unless the farm has its id. Return the upload, and whether it is new."""
    with repack(sent, farm.settings.max_tensorflow_size) as repacked:
        with suppress(NotFoundError):
            return find_upload(farm, repacked.id), False
        limit = farm.settings.max_storage_size
        if limit is not None and repacked.size > limit:
            raise TooLargeError(
                f"The upload takes {repacked.size:,} bytes, and the whole store may hold {limit:,} "
                "(TFFARM_MAX_STORAGE_SIZE)."
            )
        blob = farm.blobs.put(iter(partial(repacked.archive.read, 1 << 20), b""))
    moment = datetime.now(UTC)
    upload = StoredUpload(
        id=repacked.id,
        sha256=blob.sha256,
        size=blob.size,
        unpacked_size=repacked.unpacked_size,
        facts=repacked.facts,
        uploader=uploader,
        created_at=moment,
        used_at=moment,
    )
    uploads.add(farm.database, upload)
    logger.info("%s uploaded TensorFlow %s as %s.", uploader, upload.facts.version, upload.id)
    return uploads.use(farm.database, upload.id), True


def open_upload(farm: Farm, upload_id: str) -> IO[bytes]:
    """Open an upload's archive, or raise NotFoundError."""
    return farm.blobs.open(uploads.use(farm.database, upload_id).sha256)


def find_upload(farm: Farm, upload_id: str) -> StoredUpload:
    """Return an upload, or raise NotFoundError. One whose blob is lost is forgotten, so that it is sent again."""
    upload = uploads.use(farm.database, upload_id)
    try:
        list(farm.blobs.stream(Blob(upload.sha256, upload.size), range(1)))
    except LostBlobError as error:
        raise NotFoundError(f"The uploaded TensorFlow {upload.id} is lost. Upload it again.") from error
    return upload
