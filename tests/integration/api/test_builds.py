from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.farms import serve
from tests.harness.ops import build, built, log_of, succeeded, tar_of, unique_c, zip_of

ENDLESS = "#include <unistd.h>\n__attribute__((constructor)) static void wait_for_ever(void) { for (;;) pause(); }\n"


def request(**fields):
    return {"tensorflow": "2.19.1", "sources": {"files": {"op.c": unique_c()}}, **fields}


def test_a_request_resolves_to_one_exact_target_and_is_answered_before_it_ends(farm):
    response = farm.http.post("/v1/builds", json=request(tensorflow="2.19"))

    assert response.status_code == 202
    assert response.json()["target"] == {
        "tensorflow": "2.19.1",
        "distribution": "tensorflow-cpu",
        "cuda": None,
        "platform": "linux-x86_64",
        "gpu_architectures": [],
    }
    ended = farm.http.get(response.headers["Location"], params={"wait": 300}).json()
    assert ended["state"] == "succeeded"
    assert [step["name"] for step in ended["steps"]] == [
        "prepare",
        "compile",
        "link",
        "link check",
        "load test",
        "store",
    ]
    assert "sources" in ended["provenance"]["inputs"]
    assert any("op.c" in command for command in ended["provenance"]["commands"])


def test_the_same_sources_are_a_hit_whatever_their_archive_order_or_times(farm):
    files = {"a.c": unique_c(), "sub/b.c": "int b;\n"}
    first = built(farm, files)

    enclosed = {f"project/{name}": text for name, text in files.items()}
    for archive in (tar_of(dict(reversed(files.items())), mtime=10**9), tar_of(enclosed, "w:gz"), zip_of(files)):
        again = farm.client.submit({"tensorflow": "2.19"}, archive)
        assert (again.id, again.cached, again.state) == (first.id, True, "succeeded")
    assert not first.cached


@pytest.mark.parametrize(
    "change",
    [
        {"sources": {"files": {"op.c": "int other;\n"}}},
        {"sources": {"files": {"renamed.c": "int one;\n"}}},
        {"sources": {"files": {"op.c": "int one;\n", "unused.h": ""}}},
        {"libraries": [{"name": "op", "srcs": ["*.c"], "defines": ["X"]}]},
        {"distribution": "tensorflow"},
        {"tensorflow": "2.18"},
        {"platform": "linux-aarch64"},
        {"cuda": "12.6"},
    ],
)
def test_any_change_that_can_alter_the_output_misses(farm, change):
    original = {"tensorflow": "2.19.1", "sources": {"files": {"op.c": "int one;\n"}}}
    first = farm.client.build(original)

    assert farm.client.dry_run(original).build.id == first.id
    assert farm.client.dry_run(original | change).build is None


def test_identical_requests_in_flight_share_one_build(farm):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(farm.client.build, [request()] * 8))

    assert len({result.id for result in results}) == 1
    assert [result.cached for result in results].count(False) == 1


def test_a_hit_and_a_prepared_target_need_no_network(tmp_path):
    files = {"op.c": unique_c()}
    with serve(tmp_path) as farm:
        first = built(farm, files, "2.19")

    nowhere = "http://127.0.0.1:1"
    with serve(tmp_path, index_url=nowhere, conda_channel=nowhere, refresh_seconds=0) as farm:
        assert built(farm, files, "2.19").id == first.id
        assert not built(farm, {"op.c": unique_c()}, "2.19").cached


def test_a_log_streams_while_the_build_runs_and_cancelling_ends_both(farm):
    running = farm.client.submit(request(sources={"files": {"op.c": ENDLESS + unique_c()}}))
    log = ""

    for text in farm.client.log(running.id, follow=True):
        log += text
        if "==> load test" in text:
            assert farm.client.get(running.id).state == "running"
            assert farm.client.cancel(running.id).state == "cancelled"

    assert log.endswith("Cancelled.\n")
    assert log == log_of(farm, running)


def test_builds_are_listed_newest_first_in_pages_and_by_filter(farm):
    good, bad = built(farm, {"op.c": unique_c()}), build(farm, {"op.c": f"{unique_c()} nonsense"})

    first_page = farm.client.builds(limit=1)

    assert [one.id for one in first_page.builds] == [bad.id]
    assert farm.client.builds(limit=1, after=first_page.next).builds[0].id == good.id
    assert farm.client.builds(state="succeeded", tensorflow="2.19", cuda="cpu").builds[0].id == good.id
    assert good.id not in [one.id for one in farm.client.builds(tensorflow="2.1").builds]


def test_an_artifact_has_an_etag_ranges_and_head(farm):
    artifact = built(farm, {"op.c": unique_c()}).artifacts[0]

    head = farm.http.head(artifact.url)

    assert (head.headers["ETag"], int(head.headers["Content-Length"])) == (f'"{artifact.sha256}"', artifact.size)
    assert farm.http.get(artifact.url, headers={"Range": "bytes=1-3"}).content == b"ELF"
    assert farm.http.get(artifact.url, headers={"If-None-Match": head.headers["ETag"]}).status_code == 304
    assert "It has op.so" in farm.http.get(f"{artifact.url}.1").json()["detail"]


@pytest.mark.slow
def test_a_build_that_no_worker_can_take_says_so_until_one_comes(tmp_path):
    with serve(tmp_path, platforms='["macos-arm64"]') as farm:
        waiting = farm.client.submit(request(), wait=1)
        assert waiting.state == "queued"
        assert "No live worker" in waiting.notice
        assert {row.platform: row.workers for row in farm.client.targets().platforms}["linux-x86_64"] == 0

    with serve(tmp_path) as farm:
        assert succeeded(farm.client.wait(waiting)).notice is None


def test_targets_list_releases_and_toolkits(farm):
    targets = farm.client.targets()

    linux = targets.platforms[0]
    assert {"1.4.1", "2.19.1", "2.22.0"} <= set(linux.tensorflow)
    assert {"12.4", "13.0"} <= set(linux.cuda)
    assert "9.2" not in linux.cuda
