"""Machines that are not like the developer's get an error that says what to do."""

import ctypes
import os
import re
import shlex
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.harness.disks import small_disk
from tests.harness.farms import EXAMPLES, TFFARM, environment, tffarm
from tffarm.errors import UnavailableError
from tffarm.settings import Settings
from tffarm_worker.sandboxes import choice
from tffarm_worker.sandboxes.root import prepare_root

BUILD = ["build", EXAMPLES / "running_max", "--tensorflow", "2.19.1"]


@contextmanager
def without_roots_rights():
    """Drop root's privileges for this thread's access to files. It changes nothing for any other user."""
    setfsuid = ctypes.CDLL(None).setfsuid
    before = setfsuid(65534)
    try:
        yield
    finally:
        setfsuid(before)


def test_a_user_outside_the_docker_group_is_told_to_join_it(tmp_path, monkeypatch):
    settings = Settings(sandbox="docker")
    tools = choice.shared_tools(settings)
    root = prepare_root(settings.conda_channel, tools, print)
    monkeypatch.setattr(choice, "prepare_root", lambda *arguments: root)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/socket")
    with pytest.raises(UnavailableError, match=r"No Docker engine answers\.\n- For code"):
        choice.choose_backend(settings, tools, tmp_path, "test")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "socket"))
        (tmp_path / "socket").chmod(0)
        with without_roots_rights(), pytest.raises(UnavailableError, match="sudo usermod -aG docker"):
            choice.choose_backend(settings, tools, tmp_path, "test")


@pytest.mark.parametrize(
    ("said", "advice"),
    [
        ("loopback: Failed RTM_NEWADDR: Operation not permitted", "apparmor_parser"),
        ("setting up uid map: Permission denied", "apparmor_parser"),
        ("No permissions to create a new namespace, likely because the kernel does not allow", "max_user_namespaces"),
    ],
)
def test_a_refusal_of_bubblewrap_is_explained(tmp_path, monkeypatch, said, advice):
    """The message is the one that bubblewrap gives on such systems."""
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho {shlex.quote(f'bwrap: {said}')} >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/nothing")
    settings = Settings(sandbox=None)
    with pytest.raises(UnavailableError) as refusal:
        choice.choose_backend(settings, choice.shared_tools(settings), tmp_path, "test")
    assert said in str(refusal.value)
    assert advice in str(refusal.value)
    # `tffarm build` has no --sandbox.
    assert str(refusal.value).endswith("set TFFARM_SANDBOX=none.")


@pytest.mark.parametrize("command", [["worker"], ["serve"], BUILD])
def test_a_worker_on_another_architecture_says_so_before_it_makes_anything(tmp_path, command):
    env = environment({"data_dir": tmp_path / "data", "tools_dir": tmp_path / "tools"})
    run = subprocess.run(["linux32", *TFFARM, *command], env=env, capture_output=True, text=True, timeout=60)
    assert run.returncode in (2, 3)
    assert "A worker needs Linux on x86_64, where its compilers run, and this is Linux on i686." in run.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_that_is_not_utf8_is_refused(postgres, tmp_path, encoding):
    run = tffarm("token", "list", settings={"database_url": postgres.new_database(encoding), "data_dir": tmp_path})
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert f"has the encoding {encoding}" in run.stderr


@pytest.mark.parametrize(
    ("command", "settings", "advice"),
    [
        (BUILD, {}, "TFFARM_DATA_DIR"),
        (BUILD, {"data_dir": "data"}, "TFFARM_TOOLS_DIR"),
        (["check", "/bin/ls", "--tensorflow", "2.19.1"], {}, "XDG_CACHE_HOME"),
        (["bazel", "rc", "gcc"], {"url": "http://127.0.0.1:1", "token": "secret"}, "XDG_CONFIG_HOME"),
    ],
)
def test_a_read_only_home_is_an_error_that_names_a_setting(tmp_path, command, settings, advice):
    with small_disk(tmp_path / "home", "ro") as home:
        env = {name: value for name, value in environment({}).items() if not name.startswith(("XDG_", "TFFARM_TOOLS"))}
        env |= {f"TFFARM_{name.upper()}": value for name, value in settings.items()} | {"HOME": str(home)}
        run = subprocess.run([*TFFARM, *command], env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert run.returncode in (2, 3)
    assert "Traceback" not in run.stderr
    assert re.search(f"Read-only file system.*{advice}", run.stderr)
