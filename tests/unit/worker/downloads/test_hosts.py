import socket

import httpx
import pytest

from tests.harness.web import web_server
from tffarm.settings import read_settings
from tffarm.targets.downloads import DownloadError, read_url
from tffarm_worker.downloads.hosts import HostList

CODE_HOST = httpx.URL("https://github.com/a/b/archive/v1.tar.gz")


def fetch(url, *hosts):
    return b"".join(read_url(url, HostList(hosts, "THE_SETTING").guard))


def resolve_in_turn(monkeypatch, *addresses):
    """Make every name resolve to each of these addresses in turn, and then always to the last."""
    real, waiting = socket.getaddrinfo, list(addresses)

    def resolve(host, *arguments):
        return real(waiting.pop(0) if waiting[1:] else waiting[0], *arguments)

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(socket, "getaddrinfo", resolve)


@pytest.mark.parametrize("hosts", [(), ("127.0.0.1",), ("127.0.0.1:1",), ("*.example.com",), ("public",)])
def test_a_host_that_is_not_listed_with_its_port_is_never_contacted(web, hosts):
    with pytest.raises(DownloadError, match="has not listed in THE_SETTING"):
        fetch(web.add("/forbidden", b""), *hosts)
    assert "/forbidden" not in web.requested


def test_a_redirect_leads_to_no_other_host(web):
    with web_server() as other, pytest.raises(DownloadError, match=f"leads to {other.host}"):
        fetch(web.add("/away", web.add("/further", other.add("/file", b""))), web.host)
    assert other.requested == []


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
@pytest.mark.parametrize("pattern", ["*", "*:*"])
def test_a_wildcard_allows_no_private_address_however_it_is_spelt(web, host, pattern):
    with pytest.raises(DownloadError, match=r"the private address (127\.0\.0\.1|::1)"):
        fetch(web.add("/private", b"").replace("127.0.0.1", host), pattern)
    assert "/private" not in web.requested


@pytest.mark.parametrize("hosts", [["mirror.test:*"], ["*.test:*", "127.0.0.1:*"], ["*", "127.*"]])
def test_a_private_address_is_allowed_if_it_or_its_exact_name_is_listed(web, monkeypatch, hosts):
    resolve_in_turn(monkeypatch, "127.0.0.1")
    assert fetch(web.add("/listed", b"file").replace("127.0.0.1", "mirror.test"), *hosts) == b"file"


def test_a_name_that_turns_private_after_it_was_checked_gets_no_request(web, monkeypatch):
    # The first address is only looked at.
    resolve_in_turn(monkeypatch, "192.31.196.1", "127.0.0.1")
    with pytest.raises(DownloadError, match=r"the private address 127\.0\.0\.1"):
        fetch(web.add("/rebound", b"").replace("127.0.0.1", "mirror.test"), "*")
    assert "/rebound" not in web.requested


@pytest.mark.parametrize(
    ("variables", "embedded", "for_workspaces", "for_tensorflow"),
    [
        ({}, False, False, True),
        ({}, True, True, True),
        ({"DOWNLOAD_HOSTS": "[]"}, True, False, False),
        ({"DOWNLOAD_HOSTS": '["public"]', "TENSORFLOW_HOSTS": "[]"}, False, True, False),
        ({"DOWNLOAD_HOSTS": '["mirror.test"]', "TENSORFLOW_HOSTS": '["public"]'}, False, False, True),
    ],
)
def test_who_may_reach_the_public_hosts(monkeypatch, variables, embedded, for_workspaces, for_tensorflow):
    for name, value in variables.items():
        monkeypatch.setenv(f"TFFARM_BAZEL_{name}", value)
    settings = read_settings(embedded=embedded).bazel
    lists = HostList.of_workspaces(settings), HostList.of_tensorflow(settings)
    for hosts, is_allowed in zip(lists, (for_workspaces, for_tensorflow), strict=True):
        assert hosts.has_package_index is is_allowed
        if is_allowed:
            hosts.require_listed(CODE_HOST)
        else:
            with pytest.raises(DownloadError, match="has not listed in TFFARM_BAZEL_"):
                hosts.require_listed(CODE_HOST)
