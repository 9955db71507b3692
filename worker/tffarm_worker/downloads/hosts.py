"""The operator's list of hosts, which every request that the worker makes for a build must pass."""

import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import IPv6Address, ip_address
from typing import Any, Self

import httpx

from tffarm.settings import PUBLIC_HOSTS, BazelSettings
from tffarm.targets.downloads import DEFAULT_PORTS, DownloadError

# The usual code hosts with those that they redirect to, and the rest of what TensorFlow's releases download from.
_PUBLIC = (
    *("github.com", "*.github.com", "*.githubusercontent.com", "gitlab.com", "bitbucket.org", "codeberg.org"),
    *("*.bazel.build", "storage.googleapis.com", "*.googlesource.com", "mirror.tensorflow.org"),
    *("golang.org", "go.dev", "dl.google.com", "developer.download.nvidia.com"),
    *("sourceforge.net", "*.sourceforge.net", "ftp.gnu.org", "curl.se", "curl.haxx.se", "zlib.net", "www.zlib.net"),
    *("www.sqlite.org", "www.nasm.us", "dist.libuv.org", "download.open-mpi.org", "gitlab.mpcdf.mpg.de"),
)


class HostList:
    """Patterns of `host` or `host:port`. One without a port allows only the scheme's own."""

    def __init__(self, entries: Sequence[str], setting: str) -> None:
        self.has_package_index = PUBLIC_HOSTS in entries
        patterns = (_PUBLIC if entry == PUBLIC_HOSTS else [entry.lower()] for entry in entries)
        self._patterns = [pattern for group in patterns for pattern in group]
        self._setting = setting

    @classmethod
    def of_workspaces(cls, settings: BazelSettings) -> Self:
        return cls(settings.download_hosts or [], "TFFARM_BAZEL_DOWNLOAD_HOSTS")

    @classmethod
    def of_tensorflow(cls, settings: BazelSettings) -> Self:
        """Return the hosts of TensorFlow's own dependencies. An operator who has restricted all builds is obeyed."""
        if settings.tensorflow_hosts is None and settings.download_hosts is not None:
            return cls.of_workspaces(settings)
        entries = [PUBLIC_HOSTS] if settings.tensorflow_hosts is None else settings.tensorflow_hosts
        return cls(entries, "TFFARM_BAZEL_TENSORFLOW_HOSTS")

    def lists(self, url: httpx.URL) -> bool:
        return bool(self._matching(url.host, url))

    def require_listed(self, url: httpx.URL) -> None:
        if not self.lists(url):
            name = url.netloc.decode()
            raise DownloadError(f"leads to {name}, which the operator has not listed in {self._setting}")

    def guard(self, request: httpx.Request) -> None:
        """Refuse a request to a host that is not listed, or to a private address that only a wildcard lets in."""
        url = request.url
        self.require_listed(url)
        # Behind an HTTP proxy, the worker may be unable to resolve any name.
        with suppress(socket.gaierror):
            for *_, (address, *_) in socket.getaddrinfo(url.raw_host, None):
                self._require_public_or_listed(str(address), url)
        peer = ""

        def check_peer(event: str, details: Mapping[str, Any]) -> None:
            """Check the address that was connected to, since a name can resolve differently the second time."""
            nonlocal peer
            if event == "connection.connect_tcp.started":
                peer = details["host"]
            if event == "connection.connect_tcp.complete" and peer == url.raw_host.decode():
                stream = details["return_value"]
                try:
                    self._require_public_or_listed(stream.get_extra_info("server_addr")[0], url)
                except DownloadError:
                    stream.close()
                    raise

        request.extensions["trace"] = check_peer

    def _require_public_or_listed(self, address: str, url: httpx.URL) -> None:
        parsed = ip_address(address)
        if isinstance(parsed, IPv6Address):
            parsed = parsed.ipv4_mapped or parsed
        # 10.* names addresses on purpose. *, and *.example.com, do not say that the worker's own network is meant.
        is_named = any(url.host in (pattern, pattern.rpartition(":")[0]) for pattern in self._matching(url.host, url))
        is_listed = any(not pattern.startswith("*") for pattern in self._matching(str(parsed), url))
        if not (parsed.is_global or is_named or is_listed):
            raise DownloadError(
                f"leads to the private address {parsed}. The operator must list it, or {url.host} with no wildcard, "
                f"in {self._setting}"
            )

    def _matching(self, host: str, url: httpx.URL) -> list[str]:
        default = DEFAULT_PORTS.get(url.scheme)
        port = url.port or default
        spellings = [f"{host}:{port}", *([host] if port == default else [])]
        return [pattern for pattern in self._patterns if any(fnmatchcase(one, pattern) for one in spellings)]
