import os

import pytest

from tests.harness.web import sha256, web_server
from tffarm.disk.file_cache import FileCache
from tffarm.settings import BazelSettings
from tffarm.targets.downloads import DownloadError
from tffarm_worker.bazel.downloads import Checksum, Downloads

CONTENT = b"a dependency"
CHECKSUM = Checksum("sha256", sha256(CONTENT))


def downloads(folder, *hosts, **settings):
    return Downloads(folder, BazelSettings(download_hosts=hosts, **settings), print)


def test_a_file_is_kept_by_its_checksum(web, tmp_path):
    url = web.add("/moved", web.add("/file", CONTENT))
    downloads(tmp_path, web.host).fetch(url, CHECKSUM)
    with downloads(tmp_path).open(CHECKSUM) as file:
        assert file.read() == CONTENT


@pytest.mark.parametrize("hosts", [(), ("127.0.0.1",), ("127.0.0.1:1",), ("*.example.com",)])
def test_a_host_that_is_not_listed_with_its_port_is_never_contacted(web, tmp_path, hosts):
    with pytest.raises(DownloadError, match="TFFARM_BAZEL_DOWNLOAD_HOSTS"):
        downloads(tmp_path, *hosts).fetch(web.add("/forbidden", CONTENT), CHECKSUM)
    assert "/forbidden" not in web.requested


def test_a_redirect_leads_to_no_other_host(web, tmp_path):
    with web_server() as other, pytest.raises(DownloadError, match=f"leads to {other.host}"):
        downloads(tmp_path, web.host).fetch(web.add("/away", other.add("/file", CONTENT)), CHECKSUM)
    assert other.requested == []


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"another", "has the sha256 "), (None, "answers 404"), (b"x" * 101, "limit of 100 bytes"), ("/bad", "redirects")],
)
def test_a_bad_download_is_explained_and_not_kept(web, tmp_path, content, reason):
    with pytest.raises(DownloadError, match=reason):
        downloads(tmp_path, web.host, max_download_size=100).fetch(web.add("/bad", content), CHECKSUM)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_workspace_cannot_name_a_file_of_the_worker(tmp_path):
    (tmp_path / "private").write_bytes(CONTENT)
    with pytest.raises(DownloadError, match="not an http or https address"):
        downloads(tmp_path, "*").fetch((tmp_path / "private").as_uri(), CHECKSUM)


def test_the_files_unused_for_longest_are_evicted(tmp_path):
    cache = FileCache(tmp_path, 350)
    for second, name in enumerate("abcd"):
        with cache.writing(name) as file:
            file.write(bytes(100))
        os.utime(tmp_path / name, (second, second))
        cache.touch("a")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c", "d"]
