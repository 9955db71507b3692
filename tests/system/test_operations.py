import json
import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.farms import serve, tffarm
from tests.harness.quick_builds import assert_whole, running
from tests.harness.servers import Service, eventually, free_port
from tffarm.client.http import Client
from tffarm.errors import NotFoundError
from tffarm.settings import BazelSettings, Settings

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """A farm after a build, a hit on it, and a failure."""
    with Service(tmp_path_factory.mktemp("used"), "serve", log_format="json") as farm, Client(farm.url) as client:
        farm.ready()
        request = running()
        farm.client, farm.builds = client, [client.build(one) for one in (request, request, running("not C"))]
        yield farm


def metrics_of(farm):
    with farm.client.stream("GET", "/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return {(sample.name, *sorted(sample.labels.values())): sample.value for one in families for sample in one.samples}


def test_metrics_tell_of_the_queue_durations_hits_workers_and_storage(used):
    metrics = metrics_of(used)
    assert metrics["tffarm_queued_builds", "tffarm.linux-x86_64"] == 0
    assert metrics["tffarm_queue_workers", "tffarm.linux-x86_64"] == metrics[("tffarm_workers",)] == 1
    assert metrics["tffarm_builds_total", "op", "succeeded"] == metrics["tffarm_builds_total", "failed", "op"] == 1
    assert metrics["tffarm_build_duration_seconds_bucket", "43200.0", "op", "succeeded"] == 1
    assert metrics["tffarm_build_duration_seconds_sum", "op", "succeeded"] > 0
    assert (metrics["tffarm_submissions_total", "true"], metrics["tffarm_submissions_total", "false"]) == (1, 2)
    assert metrics[("tffarm_cache_hit_ratio",)] == pytest.approx(1 / 3)
    assert metrics[("tffarm_storage_bytes",)] == sum(
        p.stat().st_size for p in used.data_dir.glob("blobs/v1/sha256/*/*")
    )


def test_the_docs_list_every_metric(used):
    names = {
        re.sub(r"_(bucket|count|sum)$", "", name) for name, *_ in metrics_of(used) if not name.endswith("_created")
    }
    assert names <= set(re.findall(r"`(tffarm_\w+)`", (DOCS / "operations.md").read_text()))


def test_the_log_is_json_and_names_the_build(used):
    entries = [json.loads(line) for line in used.output().splitlines() if "is serving at" not in line]
    story = [entry["message"].split()[0] for entry in entries if entry.get("build_id") == used.builds[0].id]
    assert sorted(story) == ["Queued", "Started", "Succeeded."]


def test_the_docs_list_every_setting_and_no_other():
    text = (DOCS / "settings.md").read_text() + (DOCS / "bazel.md").read_text()
    names = [*Settings.model_fields.keys() - {"bazel"}, *(f"bazel_{name}" for name in BazelSettings.model_fields)]
    rows = re.findall(r"^\| `TFFARM_(\w+)` \|", text, re.MULTILINE)
    assert sorted(rows) == sorted(name.upper() for name in [*names, "url", "token"])


@pytest.mark.parametrize(
    "setting",
    [
        {"storage_url": "ftp://host"},
        {"max_storage_size": "lots"},
        {"platforms": "all"},
        {"bazel_max_download_size": "lots"},
    ],
)
def test_a_wrong_setting_is_named(setting, tmp_path):
    run = tffarm("worker", "--data-dir", tmp_path, settings=setting)
    assert run.returncode == 2
    assert next(iter(setting)) in run.stderr.lower()


def doctor(*arguments, **settings):
    run = tffarm("doctor", "--json", *arguments, settings=settings)
    return run.returncode, {check["name"]: check["status"] for check in json.loads(run.stdout)}


def test_the_doctor_passes_a_sound_farm_from_inside_and_outside(used):
    status, checks = doctor("--data-dir", used.data_dir)
    assert (status, checks["sandbox"], checks["storage"], checks["package index"]) == (0, "ok", "ok", "ok")
    assert doctor(url=used.url) == (0, {"farm": "ok", "token": "ok", "broker": "ok", "workers": "ok"})


def test_the_doctor_names_what_does_not_answer(tmp_path):
    nothing = f"127.0.0.1:{free_port()}"
    local = ("--data-dir", tmp_path, "--no-worker")
    status, checks = doctor(
        *local, broker_url=f"redis://{nothing}", index_url=f"http://{nothing}", conda_channel=f"http://{nothing}/c"
    )
    assert (status, checks["database"], checks["broker"]) == (1, "ok", "failed")
    assert checks["package index"] == checks["conda channel"] == checks["workers"] == "warning"
    assert doctor(*local, database_url=f"postgresql://me@{nothing}/farm")[1]["database"] == "failed"
    assert doctor(url=f"http://{nothing}") == (1, {"farm": "failed"})


def test_a_farm_keeps_to_its_size_and_builds_an_evicted_artifact_again(tmp_path):
    with serve(tmp_path, max_storage_size=1, min_keep_seconds=0) as farm:
        request = running()
        first = farm.client.build(request)
        eventually(lambda: not list(tmp_path.glob("blobs/v1/sha256/*/*")), "the store is emptied")
        with pytest.raises(NotFoundError, match="evicted"):
            farm.client.download(first.artifacts[0], tmp_path)
        again = farm.client.build(request)
    assert (again.cached, again.artifacts[0].sha256) == (False, first.artifacts[0].sha256)


def test_what_is_prepared_builds_with_no_index_and_no_channel(used, tmp_path):
    nowhere = f"http://127.0.0.1:{free_port()}"
    with serve(tmp_path) as online:
        online.client.build(running() | {"tensorflow": "2.19"})
    with serve(tmp_path, index_url=nowhere, conda_channel=f"{nowhere}/c", refresh_seconds=0) as offline:
        assert_whole(offline.client, offline.client.build(running() | {"tensorflow": "2.19"}))
        unprepared = offline.http.post("/v1/builds", json={"tensorflow": "2.16.2"})
    assert unprepared.status_code == 503
    assert "TFFARM_INDEX_URL" in unprepared.json()["detail"]


def test_the_doctor_names_the_database_when_only_that_is_down(postgres, tmp_path):
    url = postgres.new_database()
    with serve(tmp_path, "--no-worker", database_url=url) as farm:
        postgres.drop_database(url)
        assert doctor(url=farm.url) == (1, {"farm": "ok", "database": "failed", "broker": "ok"})
