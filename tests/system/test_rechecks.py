"""After an upgrade of the link checker, stored artifacts are checked again and not built again."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import pytest

from tests.harness import farms
from tests.harness.miniature import miniature_setting
from tests.harness.ops import codes, log_of, prebuild, succeeded, tar_of
from tests.harness.servers import eventually
from tffarm.farm.storage.blobs import location
from tffarm.model.kinds import SOURCE_QUEUE

TF = {"tensorflow": "2.19.1"}
NO_KERNEL = '#include "tensorflow/core/framework/op.h"\nextern "C" int f();\nint n = f();\nREGISTER_OP("Bare");\n'
PROGRAM = {"BUILD": 'cc_binary(name = "main", srcs = ["main.c"])\n', "main.c": "int main(void) { return 0; }\n"}
STEPS_OF_A_RECHECK = {"fetch the artifacts", "prepare", "link check", "store"}


def c_op(name):
    return TF | {"sources": {"files": {f"{name}.c": f"int {name};"}}}


TESTED = c_op("tested") | {"test_command": "test -f tested.so"}


@contextmanager
def upgraded(data_dir, **settings):
    command = [sys.executable, "-P", farms.REPOSITORY / "tests/harness/newer_checker.py"]
    with patch.object(farms, "TFFARM", command), farms.serve(data_dir, **settings) as farm:
        yield farm


def assert_rechecked(new, old):
    """Assert that the artifacts and the reports are the same, but for the newer checker's note."""
    assert succeeded(new).id != old.id
    assert {step.name for step in new.steps} <= STEPS_OF_A_RECHECK
    assert (new.provenance.commands, new.provenance.inputs, new.warnings) == ([], old.provenance.inputs, old.warnings)
    assert [(one.name, one.sha256) for one in new.artifacts] == [(one.name, one.sha256) for one in old.artifacts]
    for artifact, earlier in zip(new.artifacts, old.artifacts, strict=True):
        report = artifact.link_check
        assert "newer-rule" in codes(report.findings)
        findings = [finding for finding in report.findings if finding.code != "newer-rule"]
        assert report.model_copy(update={"findings": findings}) == earlier.link_check


def lose(farm, build):
    (farm.data_dir / "blobs" / location(build.artifacts[0].sha256)).unlink()


@dataclass
class Upgrade:
    farm: farms.RunningFarm
    old: dict
    build_op: object


@pytest.fixture(scope="module")
def upgrade(tmp_path_factory):
    """A farm with a newer checker, and what it built before."""
    folder = tmp_path_factory.mktemp("upgrade")
    prebuild(folder, "libf.so", "int f(void) { return 1; }")
    files = {"op.cc": NO_KERNEL, "libf.so": (folder / "libf.so").read_bytes()}
    libraries = [{"name": "op", "srcs": ["op.cc"], "link": ["f"], "nvcc_flags": ["-L/nowhere"]}]

    def build_op(farm):
        return farm.client.build(TF | {"libraries": libraries}, tar_of(files))

    with farms.serve(folder / "data") as farm:
        old = {name: farm.client.build(c_op(name)) for name in ("shared", "doomed", "lost")}
        old["tested"] = farm.client.build(TESTED)
        old["op"] = build_op(farm)
        old["framework"] = farm.client.build(TF | {"outputs": ["framework"]})
        (old["wheel"],) = farm.client.wheels([old["op"]])
        farm.client.admin.pin(old["op"])
    with farms.serve(folder / "data", "--no-worker") as farm:
        old["queued"] = farm.client.submit(c_op("queued"))
    with upgraded(folder / "data") as farm:
        yield Upgrade(farm, old, build_op)


def test_an_op_keeps_its_load_test_its_warnings_its_id_and_its_pin(upgrade):
    farm, old = upgrade.farm, upgrade.old["op"]
    assert codes(old.warnings) == ["flag-ignored", "op-without-kernel"]
    assert [artifact.name for artifact in old.artifacts] == ["op.so", "libf.so"]

    new = upgrade.build_op(farm)

    assert_rechecked(new, old)
    assert (new.cached, new.artifacts[0].link_check.load_test.ops[0].name) == (False, "Bare")
    hit = upgrade.build_op(farm)
    assert (hit.id, hit.cached) == (new.id, True)
    assert farm.client.get(old) == old.model_copy(update={"pinned": True})
    assert farm.http.get(old.artifacts[0].url).status_code == 200


def test_a_tested_build_keeps_its_test_and_another_test_gets_the_newer_report(upgrade):
    new = upgrade.farm.client.build(TESTED)
    other = succeeded(upgrade.farm.client.build(TESTED | {"test_command": "true"}))

    assert_rechecked(new, upgrade.old["tested"])
    assert new.artifacts[0].link_check.test.status == "passed"
    assert "newer-rule" in codes(other.artifacts[0].link_check.findings)


def test_simultaneous_requests_share_one_recheck(upgrade):
    assert upgrade.farm.client.dry_run(c_op("shared")).build is None
    with ThreadPoolExecutor(6) as pool:
        builds = list(pool.map(upgrade.farm.client.build, [c_op("shared")] * 6))
    assert (len({build.id for build in builds}), [build.cached for build in builds].count(False)) == (1, 1)
    assert_rechecked(builds[0], upgrade.old["shared"])


def test_an_artifact_that_the_newer_checker_fails_is_never_a_hit(upgrade):
    for _ in range(2):
        build = upgrade.farm.client.build(c_op("doomed"))
        assert (build.failure.kind, codes(build.failure.findings), build.artifacts) == (
            "link-check",
            ["newer-rule"],
            [],
        )
        assert build.provenance.commands == []


def test_a_lost_artifact_is_built_again(upgrade):
    lose(upgrade.farm, upgrade.old["lost"])
    build = succeeded(upgrade.farm.client.build(c_op("lost")))
    assert "compile" in [step.name for step in build.steps]
    assert "The stored artifacts are lost." in log_of(upgrade.farm, build)
    assert upgrade.farm.http.get(build.artifacts[0].url).status_code == 200


def test_the_framework_library_is_checked_again(upgrade):
    assert_rechecked(upgrade.farm.client.build(TF | {"outputs": ["framework"]}), upgrade.old["framework"])


def test_a_wheel_keeps_its_version_and_a_new_wheel_of_an_old_build_gets_a_new_report(upgrade):
    farm, old = upgrade.farm, upgrade.old
    assert_rechecked(*farm.client.wheels([old["op"]]), old["wheel"])
    assert farm.http.get("/simple/op/").text.count(old["wheel"].artifacts[0].sha256) == 1
    (renamed,) = farm.client.wheels([old["op"]], name="renamed")
    assert "newer-rule" in codes(renamed.artifacts[0].link_check.findings)


def test_a_build_that_was_queued_before_the_upgrade_gets_the_newer_report(upgrade):
    build = upgrade.farm.client.wait(upgrade.old["queued"])
    assert codes(build.artifacts[0].link_check.findings) == ["newer-rule"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "fields",
    [
        {"outputs": ["framework", "framework-archive", "archive"]},
        {"platform": "linux-aarch64", "outputs": ["framework"]},
        {"platform": "macos-arm64"},
        {"kind": "bazel", "sources": {"files": PROGRAM}},
    ],
    ids=["archives", "bundled-by-the-wheel", "macos", "bazel"],
)
def test_archives_and_bazels_outputs_are_checked_again(tmp_path, fields):
    with farms.serve(tmp_path) as farm:
        old = succeeded(farm.client.build(TF | fields))
    with upgraded(tmp_path) as farm:
        assert_rechecked(farm.client.build(TF | fields), old)


@pytest.mark.slow
def test_a_source_build_is_checked_again_outside_the_source_queue_and_is_rebuilt_inside_it(tmp_path):
    settings = miniature_setting(tmp_path)
    with_jni, monolithic = (TF | {"from_source": {option: True}} for option in ("jni", "monolithic"))
    with farms.serve(tmp_path / "data", **settings) as farm:
        old, old_monolith = succeeded(farm.client.build(with_jni)), succeeded(farm.client.build(monolithic))
        against = c_op("op") | {"against_build": old.id}
        old_op = succeeded(farm.client.build(against))
    with upgraded(tmp_path / "data", source_concurrency=0, **settings) as farm:
        assert_rechecked(farm.client.build(with_jni), old)
        assert_rechecked(farm.client.build(against), old_op)

        lose(farm, old_monolith)
        rebuild = farm.client.submit(monolithic)
        notice = eventually(lambda: farm.client.get(rebuild).notice, "the build waits in the source queue")
        assert SOURCE_QUEUE in notice
    with upgraded(tmp_path / "data", **settings) as farm:
        assert farm.client.wait(rebuild).artifacts[0].sha256 == old_monolith.artifacts[0].sha256


@pytest.mark.slow
def test_libraries_in_folders_are_checked_again_with_their_siblings_and_bundled_libraries(tmp_path):
    sources = tmp_path / "sources"
    prebuild(sources, "libvendor.so", "int vendor;")
    (sources / "core.c").write_text("extern int vendor; int* core = &vendor;")
    (sources / "op.c").write_text("extern int* core; int** op = &core;")
    libraries = [
        {"name": "lib/core", "srcs": ["core.c"], "link": ["vendor"]},
        {"name": "pkg/op", "srcs": ["op.c"], "link": ["core"]},
    ]
    with farms.serve(tmp_path / "data") as farm:
        old = succeeded(farm.client.build(TF | {"libraries": libraries}, sources))

    with upgraded(tmp_path / "data") as farm:
        assert_rechecked(farm.client.build(TF | {"libraries": libraries}, sources), old)
    assert [artifact.name for artifact in old.artifacts] == ["lib/core.so", "pkg/op.so", "lib/libvendor.so"]
