"""POST /v1/checks and POST /v1/explanations."""

import io
import json
import zipfile

import pytest
from fastapi.testclient import TestClient

from tests.harness.binaries import CALLS_F, DEFINES_F, ORIGIN, USES_OP_KERNEL, Binaries, framework_flags
from tests.harness.published import whole
from tffarm.farm.instance import open_farm
from tffarm.settings import Settings
from tffarm_api.app import create_app

ERROR = "op.so: undefined symbol: _ZTIN10tensorflow8OpKernelE"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("farm")
    settings = Settings(data_dir=folder, admin_token="secret", max_unpacked_size=1 << 20, max_log_size=1000)
    return TestClient(create_app(open_farm(settings)), "http://localhost", headers={"Authorization": "Bearer secret"})


@pytest.fixture
def make(tmp_path):
    return Binaries(tmp_path)


def check(api, content, name="op.so", **fields):
    return api.post("/v1/checks", files={"file": (name, content)}, data=fields)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_an_upload_is_checked_against_a_release(api, make):
    release, fields = whole("tensorflow-cpu", "2.19.1"), {"tensorflow": "2.19.1", "distribution": "tensorflow-cpu"}
    (bad,) = check(api, make.library("op.so", USES_OP_KERNEL).read_bytes(), request=json.dumps(fields)).json()
    assert (bad["verdict"], bad["findings"][0]["code"]) == ("fail", "framework-not-linked")
    answer = check(api, make.library("op.so", USES_OP_KERNEL, *framework_flags(release)).read_bytes(), gpu="", **fields)
    assert [(report["path"], report["verdict"]) for report in answer.json()] == [("op.so", "pass")]
    assert str(release.root) not in answer.text


def test_a_wheel_gives_a_report_for_each_binary(api, make):
    library = make.library("libf.so", DEFINES_F)
    op = make.library("op.so", CALLS_F, library, ORIGIN)
    reports = check(api, zipped({"p/op.so": op.read_bytes(), "p/libf.so": library.read_bytes()}), "é.whl").json()
    assert {r["path"]: r["verdict"] for r in reports} == {"é.whl/p/libf.so": "pass", "é.whl/p/op.so": "pass"}


@pytest.mark.parametrize("in_wheel", [False, True])
def test_an_upload_never_leads_to_the_servers_own_files(api, make, in_wheel):
    private = make.library("libf.so", DEFINES_F, make.library("libsecret.so", ""))
    climb = "$ORIGIN" + "/.." * 20 + str(make.folder)
    op = make.library("op.so", CALLS_F, private, f"-Wl,-rpath,{make.folder}:{climb}").read_bytes()
    answer = check(api, zipped({"op.so": op}) if in_wheel else op)
    assert answer.json()[0]["findings"][0]["code"] == "library-not-found"
    assert "libsecret" not in answer.text
    assert "tffarm-check-" not in answer.text


@pytest.mark.parametrize(("sent", "shown"), [("../../op.so", "op.so"), ("..", "upload"), ("é" * 200, "upload")])
def test_an_uploads_name_is_only_a_label(api, make, sent, shown):
    assert check(api, make.library("op.so", DEFINES_F).read_bytes(), sent).json()[0]["path"] == shown


@pytest.mark.parametrize(
    ("content", "fields", "status", "words"),
    [
        (b"text", {}, 422, "not an ELF, Mach-O or PE file"),
        (b"\x7fELF\2\1", {}, 422, "truncated or corrupt"),
        (zipped({"op.so": b"\x7fELF" + bytes(2 << 20)}), {}, 413, "1,048,576 bytes"),
        (b"text", {"against": "/usr"}, 422, "The fields are tensorflow"),
        (b"text", {"request": "[]"}, 422, "JSON object"),
        (b"text", {"request": '{"tensorflow": 2.19}'}, 422, "`tensorflow`"),
        (b"text", {"gpu": "Voodoo"}, 422, "Unknown GPU"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(api, content, fields, status, words):
    answer = check(api, content, **fields)
    assert (answer.status_code, answer.headers["content-type"]) == (status, "application/problem+json")
    assert words in answer.json()["detail"]


def test_a_body_without_a_file_is_told_how_to_send_one(api):
    assert "-F file=@op.so" in api.post("/v1/checks", json={"tensorflow": "2.19.1"}).json()["detail"]


@pytest.mark.parametrize("body", [{"content": ERROR.encode() + b"\n\xff"}, {"json": {"text": ERROR}}])
def test_an_error_is_explained_from_text_or_json(api, body):
    assert [finding["code"] for finding in api.post("/v1/explanations", **body).json()] == ["framework-not-linked"]


def test_text_that_is_unknown_empty_or_too_long_gets_no_guess(api):
    assert api.post("/v1/explanations", content="error: the moon is full").json() == []
    assert api.post("/v1/explanations", content=" ").status_code == 422
    assert api.post("/v1/explanations", json={"log": ERROR}).status_code == 422
    assert api.post("/v1/explanations", content=ERROR * 100).status_code == 413


@pytest.mark.parametrize("route", ["/v1/checks", "/v1/explanations"])
def test_both_routes_need_the_token(api, route):
    assert api.post(route, content=ERROR, headers={"Authorization": ""}).status_code == 401
