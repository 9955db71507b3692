"""No download replaces a user's file, and no earlier output is used in place of one."""

import json
import shutil

import pytest

from tests.harness.folders import library, write
from tests.harness.ops import RUNNING_MAX, call, unique_c
from tffarm.cli.matrix import folder_names
from tffarm.client.destinations import Download, downloads_of
from tffarm.client.http import Client
from tffarm.client.output_records import fingerprint
from tffarm.errors import ConflictError, UnavailableError

CALLS_VENDOR = "int vendor(void); int f(void) { return vendor(); }\n"
FRAMEWORK = "libtensorflow_framework.so"


@pytest.fixture(autouse=True)
def records(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(folder := tmp_path_factory.mktemp("state")))
    return folder


def project(link=(), name="op", source=CALLS_VENDOR):
    library = f'[[libraries]]\nname = "{name}"\nsrcs = ["op.c"]\nlink = {json.dumps(link)}\n'
    return {"op.c": source, "tffarm.toml": f'tensorflow = "2.19.1"\n{library}'}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return {str(path): path.readlink() if path.is_symlink() else path.read_bytes() for path in files}


def succeed(farm, folder, *arguments):
    run = farm.run(*arguments, cwd=folder)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def refuse(farm, folder, *arguments):
    before = contents(folder)
    run = farm.run(*arguments, cwd=folder)
    assert (run.returncode, contents(folder) == before) == (2, True), run.stdout + run.stderr
    return run.stderr


@pytest.mark.parametrize(
    ("path", "soname", "output"), [("libvendor.so", "libvendor.so.1", "."), ("v/libvendor.so", None, "out")]
)
def test_the_users_new_library_is_linked_and_replaces_its_earlier_copy(farm, tmp_path, path, soname, output):
    write(tmp_path, project(["vendor"]), "mkdir v")
    for value in (1, 2):
        write(tmp_path, {}, library(path, value, soname))
        succeed(farm, tmp_path, "build", "-o", output)
        assert call(tmp_path / output / "op.so") == value

    assert json.loads(succeed(farm, tmp_path, "build", "--json", "-o", "fresh"))["cached"]
    (tmp_path / path).unlink()
    assert farm.run("build", cwd=tmp_path).returncode != 0


def test_a_copy_with_no_record_is_neither_linked_nor_replaced(farm, tmp_path, records):
    succeed(farm, write(tmp_path, project(["vendor"]), library("libvendor.so", 1, "libvendor.so.1")), "build")
    shutil.rmtree(records)
    write(tmp_path, {}, library("libvendor.so", 2, "libvendor.so.1"))

    assert "libvendor.so.1 may be yours" in refuse(farm, tmp_path, "build")
    succeed(farm, tmp_path, "build", "-o", "fresh")
    assert call(tmp_path / "fresh/op.so") == 2


def test_a_library_that_was_bundled_onto_itself_stays_the_users(farm, tmp_path):
    succeed(farm, write(tmp_path, project(["libvendor.so"]), library("libvendor.so", 1)), "build")
    write(tmp_path, project(["new/libvendor.so"]), f"mkdir new; {library('new/libvendor.so', 2)}")

    assert "libvendor.so may be yours" in refuse(farm, tmp_path, "build")


def test_an_input_survives_an_output_of_its_name_however_that_is_downloaded(farm, tmp_path):
    files = project(["vendor.so"], "vendor", "int f(void) { return 5; }")
    write(tmp_path, files, library("vendor.so", 1, "libv.so.1"))

    assert "vendor.so is a library that the build links" in refuse(farm, tmp_path, "build")
    build = farm.client.build({}, tmp_path)
    refuse(farm, tmp_path, "show", build.id, "-o", ".")
    with pytest.raises(ConflictError):
        farm.client.download(build.artifacts[0], tmp_path)
    assert call(tmp_path / "vendor.so", "vendor") == 1


def test_the_op_library_replaces_a_file_only_for_whoever_asked_for_it_and_never_a_link(farm, tmp_path):
    write(tmp_path, project(source=unique_c()) | {"op.so": "built by hand", "mine": "mine"})
    build = farm.client.build({}, tmp_path)

    with Client(farm.url) as other, pytest.raises(ConflictError, match="may be yours"):
        other.download(build.artifacts[0], tmp_path)
    assert farm.client.download(build.artifacts[0], tmp_path).read_bytes().startswith(b"\x7fELF")
    assert "op.so is a link" in refuse(farm, write(tmp_path, {}, "ln -sf mine op.so"), "build")
    assert "op.so is a folder" in refuse(farm, write(tmp_path, {}, "rm op.so; mkdir op.so"), "build")


def test_an_output_with_no_record_is_known_by_the_farms_digest(farm, tmp_path, records):
    old, new = (farm.client.build({}, write(tmp_path, project(source=unique_c()))) for _ in "12")
    farm.client.download(old.artifacts[0], tmp_path)
    shutil.rmtree(records)

    succeed(farm, tmp_path, "show", new.id, "-o", ".")
    assert (tmp_path / "op.so").read_bytes() == farm.http.get(new.artifacts[0].url).content


@pytest.mark.parametrize(
    "setup", [f"echo mine > {FRAMEWORK}.2", f"echo mine > {FRAMEWORK}", f"ln -s /opt/mine.so {FRAMEWORK}.2"]
)
def test_get_replaces_neither_of_its_names(farm, tmp_path, setup):
    assert setup.split()[-1] in refuse(farm, write(tmp_path, {}, setup), "get", "--tensorflow=2.19.1")


def test_get_can_be_repeated_with_no_record(farm, tmp_path, records):
    succeed(farm, tmp_path, "get", "--tensorflow=2.19.1")
    shutil.rmtree(records)

    assert f"Wrote {FRAMEWORK}.2" in succeed(farm, tmp_path, "get", "--tensorflow=2.19.1")
    assert sorted(path.name for path in tmp_path.iterdir()) == [FRAMEWORK, f"{FRAMEWORK}.2"]


def test_a_wheel_does_not_replace_the_users(farm, tmp_path):
    write(tmp_path, {"op.cc": RUNNING_MAX})
    command = ["build", "--tensorflow=2.19.1", "--wheel-name", "kept-wheel"]
    succeed(farm, tmp_path, *command)
    next(tmp_path.glob("*.whl")).write_text("repaired by hand")

    assert "has changed since" in refuse(farm, tmp_path, *command)


def test_several_files_arrive_together_or_not_at_all(farm, tmp_path):
    one, other = (farm.client.build({}, write(tmp_path, project(source=unique_c()))) for _ in "12")
    damaged = Download(other, other.artifacts[0].model_copy(update={"sha256": "0" * 64}), tmp_path / "b")
    before = contents(tmp_path)

    with pytest.raises(UnavailableError, match="damaged"):
        farm.client.download_all([*downloads_of(one, tmp_path / "a"), damaged])
    with pytest.raises(ConflictError, match="Two different files"):
        farm.client.download_all([*downloads_of(one, tmp_path), *downloads_of(other, tmp_path / "a/..")])
    assert contents(tmp_path) == before


def test_each_distribution_of_a_matrix_has_a_folder_and_two_spellings_share_one(farm, tmp_path):
    write(tmp_path, project(source=unique_c()))
    matrix = ["build", "--tensorflow=2.19,2.19.1", "--distribution=tensorflow,tensorflow-cpu", "-o", "dist", "--json"]

    builds = {build["target"]["distribution"]: build for build in json.loads(succeed(farm, tmp_path, *matrix))}
    assert {path.parent.name: fingerprint(path) for path in tmp_path.rglob("op.so")} == {
        f"{name}-2.19.1-cpu-linux-x86_64": builds[name]["artifacts"][0]["sha256"]
        for name in ("tensorflow", "tensorflow-cpu")
    }

    write(tmp_path, {"op.c": unique_c()}, "ln -sf ../../op.c dist/tensorflow-cpu-2.19.1-cpu-linux-x86_64/op.so")
    assert "op.so is a link" in refuse(farm, tmp_path, *matrix)


def test_builds_of_one_target_that_differ_never_share_a_folder(farm, tmp_path):
    builds = [farm.client.build({}, write(tmp_path, project(source=unique_c()))) for _ in "12"]

    assert list(folder_names([*builds, builds[0]], by_distribution=False).values()) == [
        "tensorflow-2.19.1-cpu-linux-x86_64",
        "tensorflow-2.19.1-cpu-linux-x86_64-2",
    ]


@pytest.mark.slow
def test_a_library_that_a_bazel_build_once_delivered_stays_the_users(farm, tmp_path):
    rule = 'cc_binary(name = "op.so", srcs = ["op.c", "{}"], linkshared = 1)'
    files = {"op.c": CALLS_VENDOR, "tffarm.toml": 'tensorflow = "2.19.1"\nkind = "bazel"\n'}
    write(tmp_path, files | {"BUILD": rule.format("libvendor.so")}, library("libvendor.so", 1, "libvendor.so"))
    succeed(farm, tmp_path, "build")
    write(tmp_path, {"BUILD": rule.format("new/libvendor.so")}, "mkdir new")
    write(tmp_path, {}, library("new/libvendor.so", 2, "libvendor.so"))

    assert "libvendor.so may be yours" in refuse(farm, tmp_path, "build")


@pytest.mark.slow
def test_a_bazel_builds_own_library_replaces_one_that_was_changed(farm, tmp_path):
    files = {"op.c": "int f(void) { return 3; }", "tffarm.toml": 'tensorflow = "2.19.1"\nkind = "bazel"\n'}
    write(tmp_path, files | {"BUILD": 'cc_binary(name = "op.so", srcs = ["op.c"], linkshared = 1)', "op.so": "changed"})

    succeed(farm, tmp_path, "build")

    assert call(tmp_path / "op.so") == 3
