import hashlib
import shutil

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT, ProjectPage

from tests.harness.indexes import serving
from tests.harness.web import sha256, web_server
from tffarm.settings import BazelSettings
from tffarm.targets.downloads import DownloadError
from tffarm.targets.index import Index
from tffarm_worker.context.journal import Journal
from tffarm_worker.downloads.cache import Checksum, DownloadCache
from tffarm_worker.downloads.downloader import Declaration, Downloader
from tffarm_worker.downloads.hosts import HostList

WHEEL = "tiny-1.0-py3-none-any.whl"


class Build:
    """The downloads of one build on the worker whose data folder this is."""

    def __init__(self, folder, *hosts, index="http://127.0.0.1:1/", **settings):
        self.journal = Journal(sandbox="none", max_log_size=1 << 20)
        cache = DownloadCache(folder, BazelSettings(**settings), self.journal.progress)
        self.downloader = Downloader(cache, HostList(hosts, "THE_SETTING"), Index(index), self.journal)

    def get(self, url):
        return b"".join(self.downloader.read(url))

    def settle(self, *declarations, accepted=True):
        return self.downloader.settle(declarations, were_accepted=accepted)

    @property
    def report(self):
        with self.journal.reporting() as report:
            return report


def declared(content, *urls, algorithm="sha256"):
    return Declaration("dep", urls, Checksum(algorithm, hashlib.new(algorithm, content).hexdigest()))


@pytest.fixture
def web():
    with web_server() as server:
        yield server


def use(folder, web, url, *declarations):
    build = Build(folder, web.host)
    content = build.get(url)
    build.settle(*declarations)
    return content, build.report


def test_a_file_with_no_checksum_is_pinned_on_first_use_and_recorded(web, tmp_path):
    url = web.add("/dl/?mode=json", web.add("/moved", b"first"))
    use(tmp_path, web, url)
    web.add("/moved", b"second")
    content, report = use(tmp_path, web, url)
    assert (content, report.provenance.inputs) == (b"first", {url: sha256(b"first")})
    assert web.requested == ["/dl/?mode=json", "/moved"]


def test_a_pin_whose_file_was_evicted_and_has_changed_is_made_anew_and_says_so(web, tmp_path):
    use(tmp_path, web, web.add("/file", b"first"))
    shutil.rmtree(tmp_path / "bazel/downloads")
    url = web.add("/file", b"second")
    assert "has changed since it was pinned" in use(tmp_path, web, url)[1].log
    web.add("/file", b"third")
    assert use(tmp_path, web, url)[0] == b"second"


@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
def test_a_verified_file_is_kept_though_the_run_failed_and_an_unverified_one_is_not(web, tmp_path, algorithm):
    good, doubtful = web.add("/v1.tar.gz", b"good"), web.add("/doubtful", b"an error page")
    build = Build(tmp_path, web.host)
    build.get(good), build.get(doubtful)
    assert not build.settle(declared(b"good", good, algorithm=algorithm), accepted=False)
    assert build.report.provenance.inputs == {"@dep v1.tar.gz": sha256(b"good")}
    web.add("/v1.tar.gz", None), web.add("/doubtful", b"the file")
    assert [use(tmp_path, web, url)[0] for url in (good, doubtful)] == [b"good", b"the file"]


def test_files_of_one_name_in_one_repository_are_all_recorded(web, tmp_path):
    build, urls = Build(tmp_path, web.host), {one: web.add(f"/{one.decode()}/lib.zip", one) for one in (b"a", b"b")}
    build.settle(*(declared(build.get(url), url) for url in urls.values()))
    assert build.report.provenance.inputs == {"@dep lib.zip": sha256(b"a"), urls[b"b"]: sha256(b"b")}


def test_a_wrong_file_is_named_and_not_pinned_even_if_a_mirror_saves_the_build(web, tmp_path):
    wrong, right = web.add("/wrong", b"junk"), web.add("/right", b"file")
    build = Build(tmp_path, web.host)
    build.get(wrong), build.get(right)
    build.settle(declared(b"file", wrong, right))
    assert str(build.downloader.failures[wrong]) == f"has the sha256 {sha256(b'junk')}, not {sha256(b'file')}"
    assert list(build.report.provenance.inputs.values()) == [sha256(b"file")]
    assert use(tmp_path, web, web.add("/wrong", b"file"))[0] == b"file"


def test_a_new_checksum_gets_past_an_old_pin_and_leaves_it_for_others(web, tmp_path):
    use(tmp_path, web, web.add("/main.zip", b"old"))
    url, build = web.add("/main.zip", b"new"), Build(tmp_path, web.host)
    assert build.get(url) == b"old"
    assert build.settle(declared(b"new", url), accepted=False)
    assert build.get(url) == b"new"
    assert not build.settle(declared(b"new", url))
    assert use(tmp_path, web, url)[0] == b"old"


def test_a_checksum_that_nothing_has_ends_after_one_more_run(web, tmp_path):
    url, build = web.add("/file", b"file"), Build(tmp_path, web.host)
    use(tmp_path, web, url)
    build.get(url)
    assert build.settle(declared(b"typo", url), accepted=False)
    with pytest.raises(DownloadError, match=f"has the sha256 {sha256(b'file')}, not"):
        build.get(url)
    assert not build.settle(declared(b"typo", url), accepted=False)


def test_a_dead_address_is_served_by_its_checksum_from_what_another_gave(web, tmp_path):
    use(tmp_path, web, web.add("/alive", b"file"))
    dead, build = web.add("/dead", None), Build(tmp_path, web.host)
    with pytest.raises(DownloadError, match="answers 404"):
        build.get(dead)
    assert build.settle(declared(b"file", dead), accepted=False)
    assert build.get(dead) == b"file"


def test_a_checksum_that_one_build_declares_never_decides_what_an_address_gives_another(web, tmp_path):
    use(tmp_path, web, web.add("/own", b"planted"))
    url, build = web.add("/everyones", b"real"), Build(tmp_path, web.host)
    build.get(url)
    assert build.settle(declared(b"planted", url), accepted=False)
    assert build.get(url) == b"planted"
    build.settle(declared(b"planted", url))
    assert use(tmp_path, web, url)[0] == b"real"


def test_a_pinned_file_is_not_served_once_its_host_is_off_the_list(web, tmp_path):
    url = web.add("/file", b"file")
    use(tmp_path, web, url)
    with pytest.raises(DownloadError, match="THE_SETTING"):
        Build(tmp_path).get(url)


def test_a_page_of_links_is_always_fetched(web, tmp_path):
    use(tmp_path, web, web.add("/simple/tiny/", b"one version"))
    assert use(tmp_path, web, web.add("/simple/tiny/", b"two versions"))[0] == b"two versions"


@pytest.mark.parametrize(
    ("content", "reason"), [(None, "answers 404"), (b"x" * 101, "limit of 100 bytes"), ("/bad", "redirects")]
)
def test_a_bad_download_is_explained_and_not_kept(web, tmp_path, content, reason):
    with pytest.raises(DownloadError, match=reason):
        Build(tmp_path, web.host, max_download_size=100).get(web.add("/bad", content))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    "url",
    [
        "file://{file}",
        "{file}",
        "",
        "http://[::",
        "http://127.0.0.1:99999/",
        f"http://{'a' * 300}/",
        "http:///a",
        "http://xn--a.invalid/",
    ],
)
def test_what_is_no_web_address_is_refused(tmp_path, url):
    (tmp_path / "private").write_text("secret")
    with pytest.raises(DownloadError):
        Build(tmp_path, "*", "127.0.0.1:*").get(url.format(file=tmp_path / "private"))


@pytest.mark.parametrize("format_", ["html", "json", "folder"])
def test_the_default_index_is_answered_from_the_farms_own_without_its_password(tmp_path, format_):
    with serving(files={WHEEL: b"wheel"}, format=format_, credentials="farm:secret") as index:
        build = Build(tmp_path, "public", index=f"{index.url.replace('//', '//farm:secret@')}/simple/")
        page = build.get(f"{PYPI_SIMPLE_ENDPOINT}tiny/")
        (link,) = ProjectPage.from_html("tiny", page, f"{PYPI_SIMPLE_ENDPOINT}tiny/").packages
        assert (link.digests, b"secret" in page) == ({"sha256": sha256(b"wheel")}, False)
        assert build.get(link.url) == b"wheel"
        assert build.get(f"http://127.0.0.1:1/packages/ab/cd/{'0' * 60}/{WHEEL}") == b"wheel"
        assert [path for path, *_ in index.requests].count(f"/files/{WHEEL}") == 1
        with pytest.raises(DownloadError, match="is not on the farm's package index"):
            build.get(f"{PYPI_SIMPLE_ENDPOINT}tiny/tiny-2.0.tar.gz")


def test_a_listed_host_with_the_layout_of_the_default_index_serves_its_own_files(web, tmp_path):
    url = web.add(f"/packages/ab/cd/{'0' * 60}/{WHEEL}", b"private")
    assert Build(tmp_path, "public", web.host).get(url) == b"private"
