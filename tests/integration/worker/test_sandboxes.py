"""What code in a sandbox can reach. Each attempt is also made with no sandbox, to show that it would otherwise work."""

import os
import socket
import time
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import pytest

from tests.harness.farms import require_docker
from tests.harness.servers import eventually
from tffarm.errors import InvalidInputError
from tffarm.settings import MIB, Settings
from tffarm_worker.context.failures import BuildFailedError, CommandStoppedError
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import Shell
from tffarm_worker.sandboxes.choice import choose_backend, sandbox_spec, shared_tools


class Runner:
    def __init__(self, name, scratch):
        if name == "docker":
            require_docker()
        self.settings = Settings(sandbox=name)
        self.tools = shared_tools(self.settings)
        self.worker = f"test-{uuid4().hex}"
        self.backend = choose_backend(self.settings, self.tools, scratch, self.worker)
        self.isolates = name != "none"
        self._scratch = scratch

    @contextmanager
    def shell(self, **changes):
        spec = replace(sandbox_spec(self.settings), **changes)
        with self.backend.open(spec, "test") as sandbox:
            journal = Journal(sandbox=self.backend.name, max_log_size=MIB)
            with journal.stoppable(sandbox.kill):
                yield Shell(sandbox, spec, journal, self._scratch)

    def bash(self, script, *arguments, **changes):
        with self.shell(**changes) as shell:
            return shell.run(["bash", "-c", script, *map(str, arguments)])


@pytest.fixture(scope="module", params=["docker", "bubblewrap", "none"])
def runner(request, tmp_path_factory):
    runner = Runner(request.param, tmp_path_factory.mktemp("scratch"))
    yield runner
    runner.backend.close()


@pytest.fixture
def secret(tmp_path):
    path = tmp_path / "secret"
    path.write_text("the worker's own")
    return path


def test_the_workers_files_cannot_be_read(runner, secret):
    assert runner.bash('cat "$0"', secret).succeeded != runner.isolates


def test_the_workers_environment_is_not_passed_on(runner, monkeypatch):
    monkeypatch.setenv("TFFARM_ADMIN_TOKEN", "made up for the test")
    output = runner.bash("env").output
    assert "HOME=" in output
    assert "made up" not in output


def test_the_worker_is_not_among_the_processes_seen(runner):
    assert runner.bash('test -d "/proc/$0"', os.getpid()).succeeded != runner.isolates


def test_another_builds_sources_cannot_be_read(runner):
    with runner.shell() as theirs:
        theirs.copy_into({"theirs.c": "private"})
        assert runner.bash('cat "$0"', theirs.work / "theirs.c").succeeded != runner.isolates


def test_nothing_is_left_for_the_next_build(runner):
    runner.backend.prewarm(sandbox_spec(runner.settings))
    assert runner.bash('echo > left; echo > "${TMPDIR:-/tmp}/left"').succeeded
    assert runner.bash('ls -A . "${TMPDIR:-/tmp}"').output.count("left") == 0


def test_a_command_gets_its_words_folder_and_input_as_they_are(runner):
    words = ["", "a b", "it's", '"$HOME" `id`', "two\nlines", "é\\", "*", "x" * 100_000]
    content, output = b"\0first\n\0" + bytes(range(256)) * 1000, bytearray()
    with runner.shell() as shell:
        shell.copy_into({"my 'folder'/file": ""})
        script = 'printf "%s\\0" "$@" "$VALUE" *; cat; exit 7'
        options = {"cwd": "my 'folder'", "env": {"VALUE": "$a 'b'"}, "stdin": [content], "stdout": output.extend}
        assert shell.run(["bash", "-c", script, "bash", *words], **options).status == 7
    assert output == "\0".join([*words, "$a 'b'", "file", ""]).encode() + content


def test_a_command_ends_although_it_leaves_a_process_that_holds_its_output(runner):
    assert runner.bash("sleep infinity & echo done").output == "done\n"


def test_a_command_that_a_limit_stops_leaves_its_output_to_be_quoted(runner):
    with pytest.raises(CommandStoppedError, match="TFFARM_MAX_LOG_SIZE") as raised:
        runner.bash("yes again")

    assert raised.value.output.startswith("again\n")


def test_a_listener_of_the_test_cannot_be_reached(runner):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert runner.bash('echo > "/dev/tcp/127.0.0.1/$0"', listener.getsockname()[1]).succeeded != runner.isolates


def test_the_only_network_is_its_own_loopback(runner):
    if runner.isolates:
        assert runner.bash("cat /proc/net/route").output.splitlines()[1:] == []


def test_the_shared_tools_cannot_be_written(runner):
    with TemporaryDirectory(dir=runner.tools.root) as name:
        folder = Path(name)
        folder.chmod(0o777)
        assert runner.bash('ls "$0"', runner.backend.path(folder)).succeeded
        assert runner.bash('echo > "$0/planted"', runner.backend.path(folder)).succeeded != runner.isolates
        assert (folder / "planted").exists() != runner.isolates


def test_a_symbolic_link_does_not_bring_out_a_file_of_the_worker(runner, secret, tmp_path):
    with runner.shell() as shell, pytest.raises(BuildFailedError) if runner.isolates else nullcontext():
        assert shell.run(["ln", "-s", str(secret), "op.so"]).succeeded
        shell.copy_out({"op.so": tmp_path / "op.so"})
    assert (tmp_path / "op.so").exists() != runner.isolates


def test_code_runs_without_privileges_on_a_read_only_root(runner):
    if runner.isolates:
        output = runner.bash("id -u; cat /proc/self/status; touch /etc/new").output
        assert output.startswith("65534\n")
        assert "CapEff:\t0000000000000000\n" in output
        assert "NoNewPrivs:\t1\n" in output
        assert "Read-only file system" in output


def test_a_work_folder_on_disk_has_a_limit_of_its_own(runner):
    limits = {"on_disk": True, "disk": MIB, "volume": 40 * MIB}
    assert runner.bash("head -c 30M /dev/zero > large; sleep 0.5", **limits).succeeded
    with pytest.raises(BuildFailedError, match="bytes of files"):
        runner.bash("head -c 50M /dev/zero > large; sleep 120", **limits)


@pytest.mark.parametrize("runner", ["docker"], indirect=True)
def test_a_container_takes_its_volume_with_it(runner):
    engine = runner.backend.client.api
    with runner.shell(on_disk=True):
        mine = engine.containers(filters={"label": f"tffarm.worker={runner.worker}"})
        volumes = {mount["Name"] for one in mine for mount in one["Mounts"] if mount["Destination"] == "/work"}
    assert volumes
    eventually(
        lambda: not volumes & {volume["Name"] for volume in engine.volumes()["Volumes"]}, "the volume is removed"
    )


@pytest.mark.parametrize("runner", ["docker"], indirect=True)
def test_a_containers_tmpfs_has_only_options_that_podman_takes_too(runner):
    engine = runner.backend.client.api
    with runner.shell() as shell:
        assert shell.run(["touch", "/tmp/file", "/work/file"]).succeeded
        container = engine.containers(filters={"label": f"tffarm.worker={runner.worker}"})[0]
        mounts = engine.inspect_container(container)["HostConfig"]["Tmpfs"]
    options = {option.partition("=")[0] for text in mounts.values() for option in text.split(",")}
    assert options == {"rw", "exec", "nosuid", "nodev", "size", "mode"}


def test_after_one_builds_tests_a_clean_container_waits_for_the_next(tmp_path):
    runner = Runner("docker", tmp_path)
    engine = runner.backend.client.api

    def containers(name):
        found = engine.containers(filters={"label": f"tffarm.worker={runner.worker}", "name": f"tffarm-{name}-"})
        return {one["Id"] for one in found}

    with closing(runner.backend):
        assert runner.bash("echo > /usr/left", has_empty_usr=True).succeeded
        runner.backend.prewarm(sandbox_spec(runner.settings))
        eventually(lambda: len(runner.backend._spares) == 2, "both spare containers wait")
        spares = containers("spare")

        with runner.shell(has_empty_usr=True) as shell:
            assert shell.run(["ls", "-A", "/usr"]).output == ""
            assert len(spares & containers("test")) == 1


def test_a_spare_container_starts_early_only_the_command_that_allows_it(tmp_path):
    runner = Runner("docker", tmp_path)
    script = 'echo started > "/tmp/$0"; read -r line; echo "$0 got $line"'

    def run(name, **options):
        with runner.shell() as shell:
            time.sleep(0.5)
            started = shell.run(["ls", "/tmp"]).output.split()
            output = shell.run(["bash", "-c", script, name], stdin=[b"input\n"], **options).output
        runner.backend.prewarm(sandbox_spec(runner.settings))
        runner.backend._background.submit(lambda: None).result()
        return started, output

    with closing(runner.backend):
        assert run("private") == ([], "private got input\n")
        assert run("first", may_start_early=True) == ([], "first got input\n")
        assert run("first", may_start_early=True) == (["first"], "first got input\n")
        assert run("second", may_start_early=True) == (["first"], "second got input\n")


def test_a_data_folder_that_builds_could_read_is_refused(tmp_path):
    with pytest.raises(InvalidInputError, match="Every build can read"):
        shared_tools(Settings(tools_dir=tmp_path, data_dir=tmp_path / "data"))
