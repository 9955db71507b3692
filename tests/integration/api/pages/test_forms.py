import io
import zipfile

import httpx
import pytest

from tests.harness.farms import EXAMPLES, serve, tffarm
from tffarm_api.pages import builds, forms, status, targets

TOKEN = "a-long-secret"
ROUTES = [
    (method, route.path_format.format(build_id="x", name="x"))
    for module in (builds, forms, status, targets)
    for route in module.router.routes
    for method in route.methods
]
POSTS = [path for method, path in ROUTES if method == "POST"] + ["/sign-in", "/sign-out"]
SOURCE = (EXAMPLES / "running_max/running_max.cc").read_bytes()


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("locked"), "--no-worker", admin_token=TOKEN, token=TOKEN) as running:
        yield running


@pytest.fixture(scope="module")
def stranger(locked):
    with httpx.Client(base_url=locked.url) as http:
        yield http


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_page_asks_for_a_token(stranger, method, path):
    response = stranger.request(method, path, headers={"Cookie": "tffarm-token=wrong"})
    assert response.status_code == 401
    assert 'action="/sign-in"' in response.text


@pytest.mark.parametrize("path", POSTS)
@pytest.mark.parametrize("header", [{"Origin": "http://other.example"}, {"Sec-Fetch-Site": "same-site"}])
def test_no_form_is_taken_from_another_site(locked, path, header):
    assert locked.http.post(path, headers=header, data={"token": TOKEN, "text": "x"}).status_code == 403


def test_a_readers_token_sees_builds_and_cannot_submit(locked):
    made = tffarm("token", "create", "looker", "--scope", "read", "--data-dir", locked.data_dir)
    with httpx.Client(base_url=locked.url) as reader:
        reader.post("/sign-in", data={"token": made.stdout})
        assert "Sign out looker" in reader.get("/").text
        for path in ("/submit", "/builds/x/cancel"):
            response = reader.post(path)
            assert (response.status_code, "this needs build" in response.text) == (403, True)


def test_the_api_does_not_take_the_cookie(stranger):
    assert stranger.get("/", headers={"Cookie": f"tffarm-token={TOKEN}"}).status_code == 200
    assert stranger.get("/v1/builds", headers={"Cookie": f"tffarm-token={TOKEN}"}).status_code == 401


@pytest.mark.parametrize("wanted", ["//other.example", "/\\other.example", "/\t/other.example", "http://other.example"])
def test_signing_in_leads_only_to_this_farm(locked, wanted):
    assert httpx.post(f"{locked.url}/sign-in", data={"token": TOKEN, "next": wanted}).headers["Location"] == "/"


def test_files_a_folder_and_an_archive_make_the_build_that_the_client_makes(locked):
    expected = locked.client.submit({"tensorflow": "2.19.1"}, EXAMPLES / "running_max")
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packing:
        packing.writestr("running_max.cc", SOURCE)
    for files in (
        {"running_max.cc": SOURCE},
        {"folder/running_max.cc": SOURCE, "folder/.git/HEAD": b"ref"},
        {"ops.ZIP": archive.getvalue()},
    ):
        parts = [("sources", file) for file in files.items()]
        response = locked.http.post("/submit", data={"tensorflow": " 2.19.1 ", "cuda": "", "platform": ""}, files=parts)
        assert response.headers["Location"].startswith(f"/builds/{expected.id}?submission=")


@pytest.mark.parametrize(
    ("path", "fields", "files", "cause"),
    [
        ("/submit", {"tensorflow": "2.19.1"}, {}, "Choose the source files"),
        ("/submit", {"request": "{oops"}, {}, "not valid JSON"),
        ("/submit", {"tensorflow": "2.19.1"}, {"sources": ("../up.cc", SOURCE)}, "../up.cc"),
        ("/check", {"gpu": "H100"}, {}, "Choose a binary"),
        ("/check", {"gpu": "H100"}, {"file": ("notes.txt", b"some words")}, "notes.txt"),
        ("/explain", {}, {}, "Paste an error"),
        ("/targets", {}, {}, "Unknown platform"),
    ],
)
def test_a_refused_form_names_the_cause_and_keeps_what_was_typed(locked, path, fields, files, cause):
    response = locked.http.post(path, data=fields, files=files)
    assert response.status_code == 422
    assert cause in response.text.partition('role="alert"')[2]
    assert all(value in response.text for value in fields.values())


@pytest.mark.parametrize(("path", "status"), [("/builds/<b>", 404), ("/?state=<b>", 422), ("/?after=<b>", 404)])
def test_a_wrong_address_gets_a_page(locked, path, status):
    response = locked.http.get(path)
    assert (response.status_code, response.headers["Content-Type"]) == (status, "text/html; charset=utf-8")
    assert "<b>" not in response.text
