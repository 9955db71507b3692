import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.farms import EXAMPLES, TFFARM, environment, serve, tffarm
from tests.harness.ops import unique_c
from tests.harness.pythons import tensorflow_python

REPOSITORY = EXAMPLES.parent


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "mon opération"
    folder.mkdir()
    (folder / "op.c").write_text(unique_c())
    (folder / "tffarm.toml").write_text('tensorflow = "2.19.1"\n')
    return folder


def test_with_no_farm_named_one_is_started_and_a_second_build_in_place_is_a_hit(project, tmp_path):
    first, second = (tffarm("build", "--json", settings={"data_dir": tmp_path / "data"}, cwd=project) for _ in "12")

    assert "Compiling op.c" in first.stderr
    assert [json.loads(run.stdout)["cached"] for run in (first, second)] == [False, True]
    assert (project / "op.so").read_bytes().startswith(b"\x7fELF")


def test_earlier_outputs_anywhere_in_the_sources_leave_the_next_build_a_hit(farm, project):
    destinations = [["-o", "."], ["-o", "out/deep"], ["--tensorflow=2.19", "--tensorflow=2.19.1"], ["-o", "elsewhere"]]
    runs = [farm.run("build", "--json", *options, cwd=project) for options in destinations]

    assert [len(json.loads(runs[2].stdout)), len(list(project.rglob("op.so")))] == [2, 4]
    assert json.loads(runs[-1].stdout)["id"] == json.loads(runs[0].stdout)["id"]


def test_a_matrix_tells_a_log_what_it_waits_for(project, tmp_path):
    with serve(tmp_path / "data", "--no-worker") as idle:
        command = [*TFFARM, "build", project, "--cuda", "cpu,12.4"]
        with subprocess.Popen(command, env=environment({"url": idle.url}), stderr=subprocess.PIPE, text=True) as run:
            line = run.stderr.readline()
            run.kill()
    assert line.startswith("tensorflow-cpu 2.19.1, CPU, linux-x86_64: queued No live worker")


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--version"], 0, "tffarm 0."),
        (["init", "op", "--cuda", "yes"], 2, "--cuda takes auto"),
        (["init", "op", "--tensorflow", "9"], 2, "--tensorflow takes a version"),
        (["init", "lstm2"], 0, "lstm2/__init__.py"),
        (["verify", "--data-dir", "mistyped"], 2, "mistyped holds no farm"),
    ],
)
def test_commands_that_need_no_farm(tmp_path, arguments, status, text):
    run = tffarm(*arguments, cwd=tmp_path)
    assert (run.returncode, text in run.stdout + run.stderr) == (status, True), run.stderr


def test_exit_statuses(farm, project):
    assert farm.run("build", project, "--tensorflow", "0.1").returncode == 2
    assert farm.run("build", project / "missing").returncode == 2
    assert tffarm("build", project, settings={"url": "http://127.0.0.1:1"}).returncode == 3

    (project / "op.c").write_text("[bold]\n")
    failed = farm.run("build", project)
    assert failed.returncode == 1
    assert "op.c:1:2: error" in failed.stdout
    assert "[bold]" in failed.stdout


@pytest.mark.slow
def test_a_matrix_builds_what_it_can_and_a_dry_run_builds_nothing(farm, project, tmp_path):
    matrix = ["build", project, "--tensorflow", "2.19.0rc9,2.19", "--cuda", "cpu,12.4", "-o", tmp_path]

    before = farm.run(*matrix, "--dry-run")
    run = farm.run(*matrix, "--json")

    assert before.stdout.count("would build") == 2
    assert [cell["state"] for cell in json.loads(run.stdout)] == ["succeeded", "succeeded", "refused", "refused"]
    assert run.returncode == 1
    for variant in ("cpu", "cuda-12.4"):
        assert (tmp_path / f"tensorflow-2.19.1-{variant}-linux-x86_64/op.so").exists()
    assert farm.run(*matrix, "--dry-run").stdout.count("cached") == 2


def test_the_lists_of_a_tffarm_toml_are_a_matrix_without_what_cannot_exist(farm, project, tmp_path):
    lists = 'tensorflow = ["2.19.1"]\ncuda = ["cpu", "12.4"]\nplatform = ["linux-x86_64", "macos-arm64"]\n'
    (project / "tffarm.toml").write_text(lists)
    archive = shutil.make_archive(tmp_path / "ops", "zip", tmp_path, project.name)

    planned = farm.run("build", archive, "--dry-run", "--json")
    built = farm.run("build", project, "--cuda=cpu", "--platform=linux-x86_64", "-o", tmp_path)

    targets = [(cell["target"]["cuda"], cell["target"]["platform"]) for cell in json.loads(planned.stdout)]
    assert targets == [(None, "linux-x86_64"), (None, "macos-arm64"), ("12.4", "linux-x86_64")]
    assert (planned.returncode, "CUDA 12.4 on macos-arm64" in planned.stderr) == (0, True)
    assert "linux-x86_64 (loaded)" in built.stdout


def test_builds_can_be_listed_shown_read_and_cancelled(farm, project):
    build_id = json.loads(farm.run("build", "--json", cwd=project).stdout)["id"]

    assert build_id in farm.run("builds", "--state", "succeeded").stdout
    assert "PASS op.so" in farm.run("show", build_id).stdout
    assert "Linking op.so" in farm.run("logs", build_id).stdout
    assert "had already succeeded" in farm.run("cancel", build_id).stdout
    assert "2.19.1" in farm.run("targets").stdout


def test_get_gives_the_framework_library_both_its_names(farm, tmp_path):
    assert farm.run("get", "--tensorflow", "2.19.1", "-o", tmp_path).returncode == 0

    assert (tmp_path / "libtensorflow_framework.so.2").readlink() == Path("libtensorflow_framework.so")
    assert (tmp_path / "libtensorflow_framework.so").stat().st_size > 10**7


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--cuda", "12.4"]])
def test_init_writes_a_project_that_builds_and_computes(farm, tmp_path, options):
    folder = tmp_path / "Mon café-2"
    assert tffarm("init", folder, *options).returncode == 0

    run = farm.run("build", *(["--gpu-architectures", "sm_80"] if options else []), cwd=folder)

    assert ("MonCafeScale (CPU, GPU)" if options else "MonCafeScale (CPU)") in run.stdout
    assert "[2. 4. 6.]" in subprocess.check_output([tensorflow_python("2.19.1"), folder / "example.py"], text=True)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installation_outside_the_checkout_builds(project, tmp_path, source):
    copy, venv, uv = tmp_path / "checkout", tmp_path / "venv", [sys.executable, "-m", "uv", "--quiet"]
    shutil.copytree(REPOSITORY, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "demo-output", "__pycache__"))
    if source == "wheel":
        subprocess.run([*uv, "build", copy, "--out-dir", tmp_path], check=True)
        package = next(tmp_path.glob("*.whl"))
    else:
        commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.invalid commit -qm test"
        subprocess.run(commit, shell=True, cwd=copy, check=True)
        package = f"git+{copy.as_uri()}"
    subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
    subprocess.run(
        [*uv, "pip", "install", "--python", venv, "-c", REPOSITORY / "requirements.txt", package], check=True
    )
    shutil.rmtree(copy)

    for arguments in (["build"], ["init", "new"]):
        settings = environment({"data_dir": tmp_path / "data"})
        subprocess.run([venv / "bin/tffarm", *arguments], cwd=project, env=settings, check=True)

    assert (project / "op.so").exists()
    assert (project / "new/src/scale_op.cc").exists()
