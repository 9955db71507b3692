"""The back end that keeps blobs in an S3 bucket. Its endpoint and credentials come from the usual AWS_* variables."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import obstore
from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from tffarm.disk.digests import Blob
from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.farm.storage.blobs import MissingBlobError, location

if TYPE_CHECKING:
    from obstore.store import ClientConfig

_MARKER = "v1/tffarm"
_NO_BLOB = "0" * 64

logger = logging.getLogger(__name__)


class S3Backend:
    keeps_files = False
    chunk_bytes = 4 << 20

    def __init__(self, url: str) -> None:
        options: ClientConfig = {"allow_http": True, "connect_timeout": "3s", "read_timeout": "20s", "timeout": "10m"}
        if certificates := os.environ.get("SSL_CERT_FILE"):
            options["root_certificate"] = Path(certificates).read_bytes()
        try:
            self._bucket = S3Store.from_url(
                url, client_options=options, retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=5)}
            )
        except (BaseError, ValueError) as error:
            raise InvalidInputError(
                f"TFFARM_STORAGE_URL or an AWS_* variable is wrong: {_first_line(error)}"
            ) from error

    def write(self, chunks: Iterable[bytes], reserve: Callable[[Blob], None]) -> Blob:
        digest = hashlib.sha256()
        with TemporaryFile() as file:
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
            blob = Blob(digest.hexdigest(), file.tell())
            file.seek(0)
            reserve(blob)
            with _in_bucket("written"):
                self._bucket.put(location(blob.sha256), file, chunk_size=16 << 20, max_concurrency=4)
        return blob

    def open(self, sha256: str) -> "_ObjectReader":
        with _in_bucket("read"):
            with suppress(FileNotFoundError, PermissionDeniedError):
                return self._reader(sha256)
            # A missing bucket and wrong credentials give the same errors, but do not mean that a blob is lost.
            self.ping()
            missing = self._error_for_missing_keys()
            try:
                return self._reader(sha256)
            except missing as error:
                raise MissingBlobError(sha256) from error

    def signed_url(self, sha256: str, lifetime: timedelta) -> str:
        with _in_bucket("read"):
            return obstore.sign(self._bucket, "GET", location(sha256), lifetime)

    def delete(self, sha256: str) -> None:
        with _in_bucket("written"), suppress(FileNotFoundError):
            self._bucket.delete(location(sha256))

    def sweep(self) -> None:
        """Do nothing: the bucket's lifecycle rule removes unfinished multipart uploads."""

    def ping(self) -> None:
        with _in_bucket("read"):
            try:
                self._bucket.head(_MARKER)
            except (FileNotFoundError, PermissionDeniedError):
                self._bucket.put(_MARKER, b"tffarm\n")
                self._bucket.head(_MARKER)

    def disk(self) -> None:
        """Return None, since a bucket has no fixed size."""

    def _reader(self, sha256: str) -> "_ObjectReader":
        return _ObjectReader(self._bucket, sha256, self._bucket.head(location(sha256))["size"])

    def _error_for_missing_keys(self) -> type[Exception]:
        """Return the exception for a missing key. Amazon S3 answers 403, not 404, to a caller without s3:ListBucket."""
        try:
            self._bucket.head(location(_NO_BLOB))
        except PermissionDeniedError:
            return PermissionDeniedError
        except FileNotFoundError:
            pass
        return FileNotFoundError


@dataclass(frozen=True)
class _ObjectReader:
    """Each read is a request of its own, so that a slow client holds no connection to the bucket open."""

    bucket: S3Store
    sha256: str
    size: int
    descriptor: None = None

    def read(self, offset: int, length: int) -> bytes:
        with _in_bucket("read"):
            return bytes(self.bucket.get_range(location(self.sha256), start=offset, length=length))

    def close(self) -> None:
        """Do nothing, since no connection is held."""


@contextmanager
def _in_bucket(action: str) -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        # The error names hosts and buckets, which only the operator should see.
        logger.warning("The object store failed: %s", _first_line(error))
        if isinstance(error, PermissionDeniedError | UnauthenticatedError):
            raise UnavailableError("The object store refuses the farm's credentials.") from error
        raise UnavailableError(f"The object store cannot be {action}. The farm's log has the details.") from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
