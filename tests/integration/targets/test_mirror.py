"""Listing and downloading wheels from a mirror that misbehaves."""

import hashlib
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Barrier, Thread

import pytest

from tffarm.errors import UnavailableError
from tffarm.platforms import Platform
from tffarm.targets.index import Index
from tffarm.targets.metadata_cache import FolderMetadataCache
from tffarm.targets.releases import Releases
from tffarm.targets.wheel import Wheel

CONTENT = random.Random(1).randbytes(3 << 20)
WHEEL = Wheel(
    distribution="tensorflow",
    version="2.19.1",
    filename="tensorflow-2.19.1-cp39-cp39-manylinux2014_x86_64.whl",
    sha256=hashlib.sha256(CONTENT).hexdigest(),
)


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if self.path.endswith("/"):
            server.listings += 1
            time.sleep(server.seconds_to_list)
            if server.faults:
                status = server.faults.pop()
                return status and self.answer(status, b"")
            return self.answer(200, f'<a href="{WHEEL.filename}#sha256={WHEEL.sha256}">{WHEEL.filename}</a>'.encode())
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        server.starts.append(start)
        status = 416 if start >= len(server.content) else 206 if start else 200
        return self.answer(status, server.content[start:], server.breaks_after)

    def answer(self, status, body, limit=None):
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:limit])


@pytest.fixture
def mirror():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.content, server.resumes, server.breaks_after, server.starts = CONTENT, True, None, []
        server.listings, server.seconds_to_list, server.faults = 0, 0, []
        server.index = Index(f"http://127.0.0.1:{server.server_port}/simple/")
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("fault", [None, 429, 503], ids=["no answer", "too many requests", "unavailable"])
def test_a_passing_fault_is_tried_again(mirror, fault):
    mirror.faults = [fault, fault]
    assert list(map(mirror.index.identify, mirror.index.wheels("tensorflow"))) == [WHEEL]


@pytest.mark.parametrize(("faults", "outcome"), [([], "2.19.1"), ([403], "Cannot list tensorflow")])
def test_requests_at_once_share_one_listing_or_its_failure(mirror, tmp_path, faults, outcome):
    mirror.seconds_to_list, mirror.faults = 1, list(faults)
    releases, together = Releases(mirror.index, FolderMetadataCache(tmp_path), timedelta(hours=1)), Barrier(50)

    def newest(_):
        together.wait()
        try:
            return str(releases.versions(Platform.LINUX_X86_64, "tensorflow")[-1])
        except UnavailableError as error:
            return str(error).partition(":")[0]

    with ThreadPoolExecutor(50) as pool:
        assert set(pool.map(newest, range(50))) == {outcome}
    assert mirror.listings == 1
    assert releases.versions(Platform.LINUX_X86_64, "tensorflow")


def test_a_download_that_breaks_resumes_where_it_was(mirror, tmp_path):
    mirror.breaks_after = 1 << 20
    mirror.index.download(WHEEL, tmp_path / "wheel", print)
    assert (tmp_path / "wheel").read_bytes() == CONTENT
    assert mirror.starts == [0, 1 << 20, 2 << 20]


def test_a_download_that_gets_no_further_fails(mirror, tmp_path):
    mirror.breaks_after, mirror.resumes = 1 << 20, False
    with pytest.raises(UnavailableError, match="Cannot download"):
        mirror.index.download(WHEEL, tmp_path / "wheel", print)


@pytest.mark.parametrize(
    ("kept", "starts"),
    [(CONTENT, []), (CONTENT[:100], [100]), (b"damaged", [7, 0]), (CONTENT[::-1], [len(CONTENT), 0])],
    ids=["whole", "a beginning", "a damaged beginning", "whole but damaged"],
)
def test_what_an_earlier_download_left_is_used_only_if_it_is_sound(mirror, tmp_path, kept, starts):
    (tmp_path / "wheel").write_bytes(kept)
    mirror.index.download(WHEEL, tmp_path / "wheel", print)
    assert (tmp_path / "wheel").read_bytes() == CONTENT
    assert mirror.starts == starts


def test_a_mirror_that_cannot_resume_sends_it_all_again(mirror, tmp_path):
    mirror.resumes = False
    (tmp_path / "wheel").write_bytes(CONTENT[:100])
    mirror.index.download(WHEEL, tmp_path / "wheel", print)
    assert (tmp_path / "wheel").read_bytes() == CONTENT


def test_a_damaged_wheel_is_not_kept(mirror, tmp_path):
    mirror.content = CONTENT[::-1]
    with pytest.raises(UnavailableError, match="arrived damaged"):
        mirror.index.download(WHEEL, tmp_path / "wheel", print)
    assert not (tmp_path / "wheel").exists()
