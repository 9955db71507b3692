"""The store behind a real HTTP server, in a folder and in a bucket."""

import hashlib
import json
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
import pytest

from tests.harness.farms import tffarm
from tests.harness.ops import zip_of
from tests.harness.s3_gateway import Gateway
from tests.harness.stub_builds import build_of, finished, new_plan
from tests.harness.uploads import tiny_tensorflow
from tffarm.client.http import Client
from tffarm.errors import GoneError
from tffarm.farm.db.submissions import join
from tffarm.farm.instance import Farm, open_farm
from tffarm.farm.storage import verification
from tffarm.farm.storage.blobs import DamagedBlobError, location
from tffarm.farm.uploads import open_upload
from tffarm.settings import Settings
from tffarm_api.server import listening, serving, url_of

SMALL = b"0123456789"
LARGE = random.Random(7).randbytes(40 << 20)


@dataclass
class Served:
    farm: Farm
    http: httpx.Client

    def add(self, content, plan=None):
        return build_of(self.farm, finished(self.farm, content, plan))

    def overwrite(self, build, content):
        backend, path = self.farm.blobs.backend, location(build.artifacts[0].sha256)
        if self.farm.settings.storage_url:
            backend._bucket.put(path, content)
        else:
            (self.farm.settings.data_dir / "blobs" / path).write_bytes(content)

    def run(self, *arguments):
        return tffarm(*arguments, settings={"url": self.http.base_url})


@pytest.fixture
def gateway(object_store):
    with Gateway(object_store.variables["AWS_ENDPOINT_URL"]) as running:
        yield running


@pytest.fixture(params=["folder", "s3", "s3 without ListBucket"])
def served(request, tmp_path, monkeypatch):
    url = None
    if request.param != "folder":
        store = request.getfixturevalue("object_store")
        url = f"{store.url}/{tmp_path.name}"
        for name, value in store.variables.items():
            monkeypatch.setenv(name, value)
    if request.param == "s3 without ListBucket":
        monkeypatch.setenv("AWS_ENDPOINT_URL", request.getfixturevalue("gateway").url)
    farm = open_farm(Settings.model_construct(data_dir=tmp_path, storage_url=url, s3_redirects=True))
    with (
        listening(farm, "127.0.0.1", 0) as listener,
        serving(farm, listener),
        httpx.Client(base_url=url_of(listener), timeout=60) as http,
    ):
        yield Served(farm, http)


def test_an_uploaded_tensorflow_is_kept_until_it_is_removed(served):
    upload = served.http.post("/v1/tensorflows", content=zip_of(tiny_tensorflow()).getvalue()).json()
    assert served.http.post("/v1/storage/gc").json()["stored_bytes"] == upload["size"]
    with open_upload(served.farm, upload["id"]) as archive:
        assert len(archive.read()) == upload["size"]
    assert served.http.delete(f"/v1/tensorflows/{upload['id']}").status_code == 200
    assert served.http.post("/v1/storage/gc").json()["freed_bytes"] == upload["size"]


def test_whole_files_and_parts_of_them_are_sent(served):
    artifact = served.add(SMALL).artifacts[0]
    for headers, status, body in [
        ({}, 200, SMALL),
        ({"Range": "bytes=2-4"}, 206, b"234"),
        ({"Range": "bytes=7-"}, 206, b"789"),
        ({"Range": "bytes=8-99"}, 206, b"89"),
        ({"Range": "bytes=-2"}, 206, b"89"),
        ({"Range": "bytes=-99"}, 206, SMALL),
        ({"Range": "bytes=4-2"}, 200, SMALL),
        ({"Range": "bytes=0-1,4-5"}, 200, SMALL),
        ({"Range": "bytes=2-4", "If-Range": '"another"'}, 200, SMALL),
        ({"If-None-Match": f'"{artifact.sha256}"'}, 304, b""),
    ]:
        response = served.http.get(artifact.url, headers=headers)
        assert (response.status_code, response.content) == (status, body), headers
    assert served.http.get(artifact.url, headers={"Range": "bytes=2-4"}).headers["Content-Range"] == "bytes 2-4/10"
    assert served.http.get(artifact.url, headers={"Range": "bytes=10-"}).status_code == 416
    assert served.http.head(artifact.url).headers["Content-Length"] == "10"
    assert served.http.get(served.add(b"").artifacts[0].url).content == b""


def test_a_download_outlasts_the_eviction_of_its_build(served):
    build = served.add(LARGE)
    with served.http.stream("GET", build.artifacts[0].url) as response:
        chunks = response.iter_bytes()
        first = next(chunks)
        assert served.http.post("/v1/storage/gc?max_size=0").json()["evicted"] == [build.id]
        assert hashlib.sha256(first + b"".join(chunks)).digest() == hashlib.sha256(LARGE).digest()
    assert served.http.get(build.artifacts[0].url).status_code == 410


def test_a_download_is_a_use(served):
    first, second = served.add(b"a"), served.add(b"b")
    served.http.get(first.artifacts[0].url)
    assert served.http.post("/v1/storage/gc?max_size=1").json()["evicted"] == [second.id]


@pytest.mark.parametrize("content", [b"0123456780", b"01234", None])
def test_a_lost_artifact_is_not_served_and_its_request_builds_again(served, content):
    plan = new_plan()
    build = served.add(SMALL, plan)
    if content:
        served.overwrite(build, content)
    else:
        served.farm.blobs.backend.delete(build.artifacts[0].sha256)

    assert served.http.get(build.artifacts[0].url).status_code == 410
    assert join(served.farm.database, plan, "ada") is None
    assert served.http.get(served.add(SMALL, plan).artifacts[0].url).content == SMALL


def test_a_large_damaged_artifact_never_arrives_whole(served):
    build = served.add(LARGE)
    served.overwrite(build, b"!" + LARGE[1:])
    with pytest.raises(httpx.RemoteProtocolError):
        served.http.get(build.artifacts[0].url)
    assert served.http.get(build.artifacts[0].url).status_code == 410


def test_a_large_artifact_is_sent_whole_and_in_parts_to_many_at_once(served):
    url = served.add(LARGE).artifacts[0].url
    parts = {"": LARGE, "bytes=0-": LARGE, "bytes=7-": LARGE[7:], "bytes=1000-9999999": LARGE[1000:10_000_000]}
    with ThreadPoolExecutor(8) as pool:
        sound = pool.map(
            lambda part: served.http.get(url, headers={"Range": part}).content == parts[part], [*parts] * 2
        )
        assert list(sound) == [True] * 8


@pytest.mark.parametrize("served", ["folder"], indirect=True)
@pytest.mark.parametrize("offset", [30 << 20, len(LARGE) - 1])
def test_damage_that_comes_after_the_check_breaks_off_a_slow_download(served, offset):
    build = served.add(LARGE)
    with served.http.stream("GET", build.artifacts[0].url) as slow:
        assert served.http.get(build.artifacts[0].url).content == LARGE
        with (served.farm.settings.data_dir / "blobs" / location(build.artifacts[0].sha256)).open("r+b") as file:
            file.seek(offset)
            file.write(bytes([LARGE[offset] ^ 1]))
        with pytest.raises(httpx.RemoteProtocolError):
            slow.read()
    assert served.http.get(build.artifacts[0].url).status_code == 410


@pytest.mark.parametrize("served", ["s3"], indirect=True)
def test_a_download_that_accepts_a_redirect_goes_to_the_bucket(served, tmp_path, monkeypatch):
    build = served.add(SMALL)
    artifact = build.artifacts[0]
    assert served.http.get(artifact.url).content == SMALL
    answer = served.http.get(artifact.url, params={"redirect": True})
    assert (answer.status_code, answer.headers["ETag"]) == (307, f'"{artifact.sha256}"')
    assert httpx.get(answer.headers["Location"]).content == SMALL
    assert httpx.get(answer.headers["Location"].partition("?")[0]).status_code == 403

    with Client(str(served.http.base_url)) as client:
        with monkeypatch.context() as patch:
            patch.setattr(served.farm.blobs, "stream", None)
            client.fetch(artifact, tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == SMALL
        served.overwrite(build, SMALL[::-1])
        with pytest.raises(GoneError):
            client.fetch(artifact, tmp_path / "copy")


@pytest.mark.parametrize("served", ["folder"], indirect=True)
def test_a_folder_answers_by_itself_a_download_that_accepts_a_redirect(served):
    assert served.http.get(served.add(SMALL).artifacts[0].url, params={"redirect": True}).content == SMALL


def test_a_build_cannot_open_a_damaged_input(served):
    build = served.add(SMALL)
    served.overwrite(build, SMALL[::-1])
    with pytest.raises(DamagedBlobError):
        served.farm.blobs.open(build.artifacts[0].sha256)


def test_verify_retires_the_builds_of_damaged_and_missing_blobs(served, monkeypatch):
    monkeypatch.setattr(verification, "_BLOBS_PER_PAGE", 2)
    sound, damaged, missing = served.add(b"a"), served.add(b"b"), served.add(b"c")
    served.overwrite(damaged, b"x")
    served.farm.blobs.backend.delete(missing.artifacts[0].sha256)

    dry = served.run("verify", "--dry-run", "--json")
    assert dry.returncode == 1
    lost = {blob["fault"]: blob["builds"] for blob in json.loads(dry.stdout)["lost"]}
    assert lost == {"damaged": [damaged.id], "missing": [missing.id]}
    assert not build_of(served.farm, damaged.id).evicted_at

    assert f"is damaged. Retired build {damaged.id}." in served.run("verify").stdout
    assert [bool(build_of(served.farm, build.id).evicted_at) for build in (sound, damaged, missing)] == [0, 1, 1]
    assert served.run("verify").returncode == 0


@pytest.mark.parametrize("served", ["s3 without ListBucket"], indirect=True)
@pytest.mark.parametrize("refused", ["everything", "one blob"])
def test_a_bucket_that_refuses_what_it_holds_retires_nothing(served, gateway, refused):
    build = served.add(SMALL)
    assert served.http.get("/readyz").status_code == 200
    if refused == "everything":
        gateway.refused = "/"
    else:
        gateway.refused, gateway.may_list = build.artifacts[0].sha256, True
    assert served.http.get(build.artifacts[0].url).status_code == 503
    assert served.http.post("/v1/storage/verify").status_code == 503
    gateway.refused = None
    assert served.http.get(build.artifacts[0].url).content == SMALL


@pytest.mark.parametrize("served", ["folder"], indirect=True)
def test_a_store_that_is_not_mounted_retires_nothing(served):
    build = served.add(SMALL)
    blobs = served.farm.settings.data_dir / "blobs"
    elsewhere = blobs.rename(blobs.with_name("elsewhere"))
    assert served.http.get(build.artifacts[0].url).status_code == 503
    assert served.http.post("/v1/storage/verify").status_code == 503
    assert served.http.get("/readyz").status_code == 503
    checks = {check["name"]: check["status"] for check in json.loads(served.run("doctor", "--json").stdout)}
    assert (checks["farm"], checks["storage"], checks["token"]) == ("ok", "failed", "ok")
    elsewhere.rename(blobs)
    assert served.http.get(build.artifacts[0].url).content == SMALL


@pytest.mark.parametrize("served", ["folder"], indirect=True)
def test_the_command_line_pins_and_evicts(served):
    pinned, other = served.add(b"a"), served.add(b"bb")
    assert served.run("pin", pinned.id).returncode == 0
    assert served.run("gc", "--max-size", "0", "--dry-run").stdout == (
        f"Would evict build {other.id}\nWould free 2 B, leaving 1 B.\n"
    )
    assert served.run("unpin", pinned.id).returncode == 0
    assert json.loads(served.run("gc", "--max-size", "2B", "--json").stdout)["evicted"] == [pinned.id]
    assert "evicted" in served.run("builds").stdout
    assert "have been evicted" in served.run("show", pinned.id).stdout
    assert "such as 500MB" in served.run("gc", "--max-size", "lots").stderr
