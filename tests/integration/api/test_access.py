import json
import re

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from tests.harness.farms import serve, tffarm
from tests.harness.quick_builds import bearer, new_token, running
from tests.harness.servers import eventually
from tffarm.farm.instance import open_farm
from tffarm.settings import Settings
from tffarm_api.app import create_app

ADMIN = "the admin's secret"
SCOPES = [None, "read", "build", "admin"]

# Whatever is not named here must refuse a request without a token, and what changes something, a reader.
PUBLIC = {"/healthz", "/readyz", "/docs", "/docs/oauth2-redirect", "/openapi.json", "/sign-in", "/sign-out"}
FOR_READERS = {"/v1/checks", "/v1/explanations", "/check", "/explain", "/targets"}
FOR_BUILDERS = {"/submit"}
FOR_ADMINS = re.compile(r"/v1/(tokens|storage|builds/.*/pin)")


@pytest.fixture(scope="module")
def closed(tmp_path_factory):
    limits = {"max_queued_builds": 2, "max_upload_size": "1MB", "max_unpacked_size": 5000, "max_files": 3}
    with serve(tmp_path_factory.mktemp("closed"), "--no-worker", token=ADMIN, admin_token=ADMIN, **limits) as farm:
        yield farm


@pytest.fixture(scope="module")
def tokens(closed):
    return {None: None} | {scope: new_token(closed.url, ADMIN, f"{scope}er", scope) for scope in SCOPES[1:]}


def every_route(tmp_path):
    app = create_app(open_farm(Settings.model_construct(data_dir=tmp_path)))
    return sorted((method, route.path) for route in iter_route_contexts(app.routes) for method in route.methods or ())


def scope_of(method, path):
    if FOR_ADMINS.match(path):
        return "admin"
    is_reading = (method in ("GET", "HEAD") and path not in FOR_BUILDERS) or path in FOR_READERS
    return None if path in PUBLIC else "read" if is_reading else "build"


def ask(farm, token, method, path, **options):
    return farm.http.send(httpx.Request(method, f"{farm.url}{path}", headers=bearer(token), **options))


def is_refusal(response):
    return response.status_code in (401, 403) or response.headers.get("location", "").startswith("/sign-in")


def test_every_route_lets_in_its_scope_and_no_lesser(closed, tokens, tmp_path):
    routes = every_route(tmp_path)
    assert {("POST", "/v1/builds"), ("HEAD", "/v1/builds/{build_id}/artifacts/{name:path}"), ("GET", "/")} <= set(
        routes
    )
    wrong = []
    for method, path in routes:
        address = re.sub(r"\{.*?\}", "0" * 64, re.sub(r"\{section\}", "cas", path))
        for scope in SCOPES if path != "/sign-in" else []:
            response = ask(closed, tokens[scope], method, address, json={"kind": "op"})
            if is_refusal(response) != (SCOPES.index(scope) < SCOPES.index(scope_of(method, path))):
                wrong.append((method, path, scope, response.status_code))
    assert wrong == []


def test_an_admin_stops_a_shared_build_only_by_force(closed, tokens):
    request = running()
    for token in (tokens["build"], ADMIN):
        build_id = ask(closed, token, "POST", "/v1/builds", json=request).json()["id"]

    def cancel(token, *options):
        return tffarm("cancel", build_id, *options, settings={"url": closed.url, "token": token})

    assert "Only an admin" in cancel(tokens["build"], "--force").stderr
    assert "goes on" in cancel(ADMIN).stdout
    assert "is cancelled" in cancel(ADMIN, "--force").stdout


def test_a_reader_may_have_a_wheel_repacked(closed, tokens):
    request = {"tensorflow": "2.19.1", "outputs": ["framework"], "cuda": None}
    assert ask(closed, tokens["read"], "POST", "/v1/builds", json=request).status_code == 202


@pytest.mark.parametrize(
    "body",
    [
        {"json": running()},
        {"json": running() | {"kind": "libtensorflow"}},
        {"json": {"tensorflow": "2.19.1", "kind": "warm"}},
        {"json": {"tensorflow": "2.19.1", "from_source": {}}},
        {"json": running("/*" + "long" * 50_000 + "*/")},
        {"data": {"request": '{"tensorflow": "2.19.1"}'}, "files": {"sources": b"a tar"}},
    ],
)
def test_a_reader_may_cause_no_other_build(closed, tokens, body):
    response = ask(closed, tokens["read"], "POST", "/v1/builds", **body)
    assert response.status_code == 403
    assert "has the scope read, and this needs build" in response.json()["detail"]


def test_a_token_expires(closed):
    lasting = new_token(closed.url, ADMIN, "lasting", "read", expires_in=3600)
    brief = new_token(closed.url, ADMIN, "brief", "read", expires_in=0.01)
    eventually(lambda: "'brief' expired on" in ask(closed, brief, "GET", "/v1/builds").text, "the token expires")
    assert ask(closed, lasting, "GET", "/v1/builds").status_code == 200


def test_a_token_is_stored_only_as_a_digest(closed, tokens):
    stored = b"".join(path.read_bytes() for path in closed.data_dir.glob("tffarm.db*"))
    assert b"reader" in stored
    assert tokens["read"].encode() not in stored
    assert tokens["read"] not in closed.http.get("/v1/tokens").text


@pytest.mark.parametrize("name", ["reader", "admin", "anonymous"])
def test_a_name_stands_for_one_token(closed, tokens, name):
    assert closed.http.post("/v1/tokens", json={"name": name}).status_code == 409


def test_each_token_has_a_quota_of_queued_builds(closed):
    first, second = (new_token(closed.url, ADMIN, name, "build") for name in ("first", "second"))
    requests = [running() for _ in range(3)]
    answers = [ask(closed, first, "POST", "/v1/builds", json=request) for request in requests]
    assert [answer.status_code for answer in answers] == [202, 202, 429]
    assert "first already has 2 builds queued" in answers[2].json()["detail"]
    assert ask(closed, first, "POST", "/v1/builds", json=requests[0]).status_code == 202
    assert ask(closed, second, "POST", "/v1/builds", json=requests[2]).status_code == 202

    cancel = f"/v1/builds/{answers[0].json()['id']}/cancel"
    assert ask(closed, second, "POST", cancel).status_code == 403
    assert ask(closed, first, "POST", cancel).json()["state"] == "cancelled"
    assert ask(closed, first, "POST", "/v1/builds", json=running()).status_code == 202


@pytest.mark.parametrize(
    ("files", "limit"),
    [({"a.c": "x" * 1_000_001}, "1,000,000"), ({"a.c": "x" * 5001}, "5,000"), ({f"{n}.c": "" for n in range(4)}, "3")],
)
def test_an_upload_past_a_limit_is_refused_with_that_limit(closed, files, limit):
    response = closed.http.post("/v1/builds", json={"tensorflow": "2.19.1", "sources": {"files": files}})
    assert response.status_code == 413
    assert f" {limit} " in response.json()["detail"]


def test_an_upload_of_unstated_length_meets_the_same_limit(closed):
    assert closed.http.post("/v1/builds", content=iter([b" " * 600_000] * 2)).status_code == 413


def test_other_sites_are_refused(closed):
    assert closed.http.get("/v1/builds", headers={"Host": "elsewhere.example"}).status_code == 400
    assert closed.http.get("/v1/builds", headers={"Origin": "http://elsewhere.example"}).status_code == 403


def test_anonymous_reading_is_a_setting(tmp_path):
    with serve(tmp_path, "--no-worker", admin_token=ADMIN, anonymous_read=True) as farm:
        assert farm.http.get("/v1/builds").status_code == 200
        assert farm.http.post("/v1/builds", json=running()).status_code == 401
        assert farm.http.get("/v1/tokens").status_code == 401
        assert ask(farm, "wrong", "GET", "/v1/builds").status_code == 401


def test_the_first_token_closes_a_running_farm_and_revoking_it_does_not_open_it(tmp_path):
    with serve(tmp_path, "--no-worker") as farm:
        assert farm.http.get("/v1/builds").status_code == 200
        secret = tffarm("token", "create", "Zoë B", "--expires", "90d", "--data-dir", tmp_path).stdout.strip()
        assert farm.http.get("/v1/builds").status_code == 401
        assert ask(farm, secret, "GET", "/v1/builds").status_code == 200
        assert "this needs admin" in tffarm("token", "list", settings={"url": farm.url, "token": secret}).stderr

        revoked = json.loads(tffarm("token", "revoke", "Zoë B", "--json", "--data-dir", tmp_path).stdout)
        assert revoked["scope"] == "build"
        assert "has been revoked" in ask(farm, secret, "GET", "/v1/builds").text
        assert farm.http.get("/v1/builds").status_code == 401
        assert re.search(r"Zoë B +build .* revoked", tffarm("token", "list", "--data-dir", tmp_path).stdout)


def test_the_api_does_not_listen_beyond_loopback_without_tokens(tmp_path):
    run = tffarm("serve", "--no-worker", "--host", "0.0.0.0", "--port", 0, "--data-dir", tmp_path, timeout=120)
    assert run.returncode == 2
    assert "tffarm token create" in run.stderr
