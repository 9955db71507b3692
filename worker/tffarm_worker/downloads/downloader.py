"""The downloads of one sandbox: where each address is served from, and what is pinned and recorded afterwards."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import httpx

from tffarm.targets.downloads import DownloadError, read_url
from tffarm.targets.index import Index
from tffarm_worker.context.journal import Journal
from tffarm_worker.downloads.cache import Checksum, Download, DownloadCache, mismatch
from tffarm_worker.downloads.hosts import HostList
from tffarm_worker.downloads.package_index import IndexRequest, project_file, project_page
from tffarm_worker.downloads.proxy import is_listing

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Declaration:
    """A download as a build states it. The build's own code may have written any of this."""

    repository: str
    urls: tuple[str, ...]
    checksum: Checksum | None

    @property
    def name(self) -> str:
        return f"@{self.repository} {PurePosixPath(self.urls[0].partition('?')[0]).name}"


class Downloader:
    """Serves addresses from the cache or the network. A request carries no checksum, so `settle` compares them later.

    Nothing that a build declares can change what another gets: a file is kept under the checksum that the worker
    computed, only what an address itself gave is pinned, and a pin is never replaced while the cache has its file.
    """

    def __init__(self, cache: DownloadCache, hosts: HostList, index: Index, journal: Journal) -> None:
        self.failures: dict[str, DownloadError] = {}
        """Why each address failed, since `settle` last asked for another run."""
        self.requested: list[str] = []
        self._cache = cache
        self._hosts = hosts
        self._index = index
        self._journal = journal
        self._served: dict[str, Checksum] = {}
        self._fetched: dict[str, Checksum] = {}
        self._named: dict[str, Checksum] = {}
        self._expected: dict[str, Checksum] = {}

    def read(self, url: str) -> Iterator[bytes]:
        """Yield the bytes at an address, or raise DownloadError. Several threads may read at once."""
        self.requested.append(url)
        try:
            yield from self._read(url)
        except DownloadError as error:
            self.failures[url] = error
            raise
        self.failures.pop(url, None)

    def settle(self, declarations: Sequence[Declaration], *, were_accepted: bool) -> bool:
        """Verify, pin and record what a run has downloaded. Return whether another run would get further.

        A file with no checksum is pinned only if the run `were_accepted`, so that an error page does not last.
        """
        names: dict[str, str] = {}
        can_do_better = False
        for declaration in declarations:
            if declaration.checksum:
                verified = self._verified(declaration, declaration.checksum)
                # A repository may download several files of one name.
                is_unique = self._named.setdefault(declaration.name, declaration.checksum) == declaration.checksum
                names |= {url: declaration.name if is_unique else url for url in verified}
                if not (verified or were_accepted):
                    can_do_better |= self._expect(declaration.urls, declaration.checksum)
        for url, checksum in list(self._served.items()):
            if url in names or (were_accepted and url not in self.failures):
                if self._fetched.get(url) == checksum:
                    self._cache.pin(url, checksum)
                if sha256 := self._as("sha256", checksum):
                    self._journal.note_input(names.get(url, url), sha256.value)
        if were_accepted:
            self._served.clear()
        if can_do_better:
            self.failures.clear()
        return can_do_better

    def _read(self, url: str) -> Iterator[bytes]:
        expected = self._expected.get(url)
        if expected and (cached := self._cached(url, expected)):
            yield from cached
            return
        parsed = _parse(url)
        of_index = IndexRequest.parse(parsed, self._hosts)
        if of_index and not of_index.file_name:
            yield project_page(self._index, of_index.project)
            return
        if of_index:
            chunks, listed = project_file(self._index, of_index)
            expected = expected or listed
        else:
            self._hosts.require_listed(parsed)
            chunks = read_url(url, self._hosts.guard)
        if is_listing(url):
            yield from self._cache.within_limit(chunks)
            return
        known = expected or self._served.get(url) or self._cache.pinned(url)
        yield from (known and self._cached(url, known)) or self._fetch(url, chunks, expected)

    def _cached(self, url: str, checksum: Checksum) -> Iterator[bytes] | None:
        file = self._cache.open(checksum)

        def read() -> Iterator[bytes]:
            assert file
            self._served[url] = checksum
            with file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk

        return read() if file else None

    def _fetch(self, url: str, chunks: Iterable[bytes], expected: Checksum | None) -> Iterator[bytes]:
        self._journal.progress(f"Fetching {url}")
        download = Download(self._cache, chunks, expected)
        yield from download
        self._served[url] = self._fetched[url] = download.checksum
        if not expected and self._cache.pinned(url) not in (None, download.checksum):
            self._journal.progress(f"{url} has changed since it was pinned, and the cache has evicted that copy")

    def _verified(self, declaration: Declaration, checksum: Checksum) -> list[str]:
        """Return the addresses that gave a declared file, and note those that gave another as failures."""
        # A workspace may have Bazel rewrite its addresses to those of a mirror.
        verified = [url for url, served in list(self._served.items()) if served == checksum]
        for url in declaration.urls:
            found = self._as(checksum.algorithm, self._served[url]) if url in self._served else None
            if found == checksum:
                verified.append(url)
            elif found:
                self.failures[url] = mismatch(found, checksum)
        return verified

    def _expect(self, urls: Sequence[str], checksum: Checksum) -> bool:
        """Serve these addresses by checksum from now on, if that can help, and return whether it can.

        It can if the cache has the file from elsewhere, or if it served what an address used to have.
        """
        tried = [url for url in urls if url in self.failures and url not in self._expected]
        from_cache = [url for url in tried if url in self._served and url not in self._fetched]
        helped = tried if self._cache.has(checksum) else from_cache
        self._expected |= dict.fromkeys(helped, checksum)
        for url in tried:
            self._served.pop(url, None)
        return bool(helped)

    def _as(self, algorithm: str, checksum: Checksum) -> Checksum | None:
        """Return a cached file's checksum by an algorithm, or None if it takes reading a file that is evicted."""
        if algorithm == checksum.algorithm:
            return checksum
        file = self._cache.open(checksum)
        if not file:
            return None
        digest = hashlib.new(algorithm)
        with file:
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
        return Checksum(algorithm, digest.hexdigest())


def _parse(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
        _ = parsed.host
    except (httpx.InvalidURL, UnicodeError) as error:
        raise DownloadError(f"is no address: {error}") from error
    return parsed
