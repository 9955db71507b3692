"""The background farm that commands share when none is named."""

import json
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree

import psutil
import pytest

from tests.harness.farms import TFFARM, environment, tffarm
from tests.harness.quick_builds import running, sleeping
from tests.harness.servers import eventually

_WITH_SIGINT = "import os, signal, sys; signal.signal(2, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"


@dataclass
class User:
    folder: Path
    data_dir: Path

    @property
    def settings(self):
        return {"data_dir": self.data_dir, "idle_seconds": 600}

    def run(self, *arguments, cwd=None, **settings):
        return tffarm(*arguments, settings=self.settings | settings, cwd=cwd)

    def start_build(self, request, name):
        source = self.folder / name / "op.c"
        source.parent.mkdir()
        source.write_text(request["sources"]["files"]["op.c"])
        command = [*TFFARM, "build", source, "--tensorflow", "2.19.1", "-o", source.parent / "out"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        # A shell that runs the tests in the background has them ignore SIGINT.
        restore = [sys.executable, "-c", _WITH_SIGINT]
        return subprocess.Popen([*restore, *command], env=environment(self.settings), **pipes)

    def builds(self):
        return json.loads(self.run("builds", "--json").stdout)["builds"]

    def farms(self):
        processes = psutil.process_iter(["cmdline"])
        commands = ((process, " ".join(process.info["cmdline"] or [])) for process in processes)
        return [process for process, line in commands if "tffarm embedded" in line and str(self.data_dir) in line]


@pytest.fixture
def user(tmp_path):
    # This is longer than the address of a socket can be.
    user = User(tmp_path, tmp_path / ("data " * 25).strip())
    yield user
    for farm in user.farms():
        farm.terminate()


def until_asleep(command):
    assert "asleep\n" in command.stdout
    return command


def output_of(command):
    output, _ = command.communicate(timeout=300)
    assert command.returncode == 0, output
    return output


def test_commands_at_once_share_one_farm_that_only_its_user_reaches(user):
    commands = [user.start_build(running(), str(number)) for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert all("succeeded" in output for output in pool.map(output_of, commands))
    assert [(build["state"], build["attempts"]) for build in user.builds()] == [("succeeded", 1)] * 6

    (farm,) = user.farms()
    assert not [one for one in farm.net_connections("inet") if one.status == psutil.CONN_LISTEN]
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in user.data_dir.glob("embedded-*")] == [0o700]
    assert farm.cwd() == "/"

    assert "has stopped" in user.run("shutdown").stdout
    assert not user.farms()
    assert "No embedded farm" in user.run("shutdown").stdout


def test_a_command_that_ends_early_withdraws_only_its_own_request(user):
    shared = sleeping(4)
    interrupted, other = (user.start_build(shared, name) for name in "ab")
    until_asleep(other)
    until_asleep(interrupted).send_signal(signal.SIGINT)
    assert "succeeded" in output_of(other)
    interrupted.communicate()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        command = until_asleep(user.start_build(sleeping(600), number.name))
        command.send_signal(number)
        command.communicate()
        eventually(lambda: user.builds()[0]["state"] == "cancelled", f"{number.name} cancels the build", 10)


def test_other_settings_replace_the_farm_once_its_commands_have_ended(user):
    command = until_asleep(user.start_build(sleeping(10), "a"))
    (first,) = user.farms()
    assert "running" in user.run("builds", concurrency=1).stdout
    assert "TFFARM_CONCURRENCY" in user.run("targets", concurrency="many").stderr
    assert "Waiting for its other commands" in user.run("targets", concurrency=1).stderr
    assert "succeeded" in output_of(command)
    (second,) = user.farms()
    assert second != first
    assert user.builds()[0]["attempts"] == 1


def test_a_farm_that_was_killed_is_started_again_and_its_build_goes_on(user):
    request = sleeping(2)
    command = until_asleep(user.start_build(request, "a"))
    user.farms()[0].kill()
    command.kill()
    command.communicate()
    assert "succeeded" in output_of(user.start_build(request, "b"))


def test_the_farm_leaves_when_idle_or_when_its_folder_is_removed(user):
    assert user.run("targets", idle_seconds=1).returncode == 0
    eventually(lambda: not user.farms(), "the idle farm leaves", 20)
    assert user.run("targets", data_dir=user.data_dir.name, cwd=user.folder).returncode == 0
    assert user.farms()
    rmtree(user.data_dir)
    eventually(lambda: not user.farms(), "the farm leaves", 20)


def test_a_start_that_hangs_ends_with_its_command(user):
    with socket.create_server(("127.0.0.1", 0)) as silent_engine:
        variables = environment(user.settings) | {"DOCKER_HOST": f"tcp://127.0.0.1:{silent_engine.getsockname()[1]}"}
        with subprocess.Popen([*TFFARM, "targets"], env=variables) as command, silent_engine.accept()[0]:
            command.kill()
            eventually(lambda: not user.farms(), "the farm gives up", 5)


def test_listing_builds_starts_no_farm(user):
    assert user.builds() == []
    assert not user.farms()
    assert not (user.data_dir / "scratch").exists()


def test_a_farm_that_cannot_start_says_why(user):
    result = user.run("targets", concurrency="many")
    assert result.returncode == 3
    assert "TFFARM_CONCURRENCY" in result.stderr
