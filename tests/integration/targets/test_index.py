"""Any simple index will do, and its password goes only to itself."""

import hashlib
import random
import traceback

import pytest

from tests.harness.farms import serve
from tests.harness.indexes import filename, serving, wheel
from tffarm.disk.tools import Tools
from tffarm.errors import UnavailableError
from tffarm.platforms import Platform
from tffarm.targets.unpacked import unpack_framework, unpack_release

FRAMEWORK = random.Random(1).randbytes(200_000)
FILES = {filename("2.19.1"): wheel(FRAMEWORK, **{"include/op.h": "header"})}
CREDENTIALS, QUOTED = "ada:s3cret/@é", "ada:s3cret%2F%40%C3%A9"


def unpack(server, folder, url=None):
    """What a check and then a build fetch."""
    releases, index = server.releases(folder, url)
    found = releases.find("2.19", Platform.LINUX_X86_64).origin.wheel
    assert found.sha256 == hashlib.sha256(FILES[found.filename]).hexdigest()
    assert unpack_framework(found, index, Tools(folder), print).framework.read_bytes() == FRAMEWORK
    assert (unpack_release(found, index, Tools(folder), print).include_dir / "op.h").read_text() == "header"


def with_password(server, credentials=QUOTED):
    return f"{server.url.replace('//', f'//{credentials}@')}/simple"


@pytest.mark.parametrize("ranges", ["all", "no suffix", "ignored", "refused"])
@pytest.mark.parametrize(
    ("format", "digest"), [("html", "sha256"), ("json", "sha256"), ("html", "md5"), ("folder", None), ("json", None)]
)
def test_a_release_is_fetched_whole_only_once_from_any_index(tmp_path, format, digest, ranges):
    with serving(files=FILES, format=format, digest=digest, ranges=ranges, has_lengths=bool(digest)) as server:
        unpack(server, tmp_path)

    assert len([path for path, part, _ in server.requests if path.endswith(".whl") and not part]) == 1


@pytest.mark.parametrize("ranges", ["all", "no suffix"])
def test_an_index_that_answers_ranges_is_asked_only_for_parts_to_find_a_release(tmp_path, ranges):
    with serving(files=FILES, ranges=ranges) as server:
        server.releases(tmp_path)[0].find("2.19", Platform.LINUX_X86_64)

    assert all(part for path, part, _ in server.requests if path.endswith(".whl"))


def test_a_page_in_place_of_a_wheel_without_a_digest_is_not_kept(tmp_path):
    with serving(files=dict.fromkeys(FILES, b"<html>Sign in</html>"), digest=None) as server:
        with pytest.raises(UnavailableError, match="BadZipFile"):
            unpack(server, tmp_path)
        server.files = FILES
        unpack(server, tmp_path)


@pytest.mark.parametrize("way", ["relative link", "absolute link", "redirect"])
def test_the_password_goes_with_every_request_to_the_index_itself(tmp_path, way):
    with serving(files=FILES, credentials=CREDENTIALS) as server:
        if way == "absolute link":
            server.links_to = f"{server.url}/files"
        if way == "redirect":
            server.redirects_to = f"{server.url}/stored"
        unpack(server, tmp_path, with_password(server))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"], ids=["another port", "another name"])
@pytest.mark.parametrize("way", ["links_to", "redirects_to"])
def test_the_password_goes_to_no_other_server(tmp_path, way, host):
    with serving(files=FILES) as other, serving(files=FILES, credentials=CREDENTIALS) as server:
        setattr(server, way, f"{other.url.replace('127.0.0.1', host)}/files")
        unpack(server, tmp_path, with_password(server))

    assert {authorization for _, _, authorization in other.requests} == {None}


@pytest.mark.parametrize(
    ("credentials", "cause"), [("ada:s3cret", "401. Check the user name"), ("ada:s3cret[", "Check the network")]
)
def test_an_error_does_not_show_the_password(tmp_path, credentials, cause):
    with serving(files=FILES, credentials=CREDENTIALS) as server, pytest.raises(UnavailableError, match=cause) as error:
        unpack(server, tmp_path, with_password(server, credentials))

    assert "s3cret" not in "".join(traceback.format_exception(error.value))


def test_a_farm_on_a_bare_index_warns_of_a_yanked_release_and_stores_no_password(tmp_path):
    habits = {"yanked": dict.fromkeys(FILES, "It\nmiscompiles."), "digest": None, "ranges": "ignored"}
    with serving(files=FILES, credentials=CREDENTIALS, **habits) as server:
        settings = {"index_url": with_password(server), "tools_dir": tmp_path / "tools"}
        with serve(tmp_path / "data", "--no-worker", **settings) as farm:
            build = farm.client.submit({"tensorflow": "2.19.1", "sources": {"files": {"op.c": "int f;"}}})

    (warning,) = build.warnings
    assert (warning.code, "'It miscompiles.'" in warning.message) == ("release-yanked", True)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]
