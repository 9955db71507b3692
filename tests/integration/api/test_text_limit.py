"""Text is parsed in memory, so it has a smaller limit than files have."""

import json

import pytest

from tests.harness.farms import serve
from tests.harness.ops import tar_of
from tests.harness.web import sha256

LARGE = json.dumps({"tensorflow": " " * 100_001})
BUILD_ROUTES = ["/v1/builds", "/v1/dry-runs"]
FORMS = [*BUILD_ROUTES, "/v1/checks", "/submit", "/check", "/explain", "/targets"]


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("farm"), "--no-worker", max_text_size="100kB") as farm:
        yield farm.http


def assert_refused(response):
    assert (response.status_code, "100,000 bytes (TFFARM_MAX_TEXT_SIZE)" in response.text) == (413, True)


@pytest.mark.parametrize("path", [*BUILD_ROUTES, "/v1/explanations"])
@pytest.mark.parametrize("media_type", ["application/json", "text/plain", "application/x-www-form-urlencoded"])
def test_a_body_is_refused_with_or_without_its_length(http, path, media_type):
    for content in (LARGE, iter([LARGE.encode()])):
        assert_refused(http.post(path, content=content, headers={"Content-Type": media_type}))


@pytest.mark.parametrize("path", FORMS)
def test_the_fields_of_a_form_are_counted_together(http, path):
    assert_refused(http.post(path, files={"request": (None, LARGE)}))
    assert_refused(http.post(path, files=[(f"field{number}", (None, " " * 1000)) for number in range(101)]))
    assert_refused(http.post(path, data={"request": LARGE}))


@pytest.mark.parametrize(("path", "upload"), [("/v1/builds", "sources"), ("/v1/checks", "file")])
def test_a_request_that_is_sent_as_a_file_is_refused_too(http, path, upload):
    assert_refused(http.post(path, files={"request": ("request.json", LARGE), upload: ("op", b"content")}))


def test_files_may_be_larger(http):
    sources = tar_of({"op.cc": " " * 200_000})
    accepted = http.post("/v1/dry-runs", data={"request": '{"tensorflow": "2.19.1"}'}, files={"sources": sources})
    assert accepted.status_code == 200
    entry = bytes(200_000)
    assert http.put(f"/v1/bazel-cache/gcc/cas/{sha256(entry)}", content=entry).status_code == 200


def test_a_project_file_is_text_too(http):
    assert_refused(http.post("/v1/dry-runs", files={"sources": tar_of({"op.cc": "", "tffarm.toml": " " * 100_001})}))
