"""Whatever waits for a build outlasts a short outage of the farm."""

import subprocess
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.harness.farms import TFFARM, environment, serve, tffarm
from tests.harness.ops import log_of, unique_c
from tests.harness.quick_builds import sleeping
from tests.harness.servers import free_port
from tffarm.client.http import Client
from tffarm.errors import NotFoundError, UnavailableError

FAULTS = [502, 503, 504, "hang up", "cut short"]


@contextmanager
def unsteady(farm, faults):
    """A proxy at which each kind of request meets these faults in turn, but for the first submission."""
    counts = Counter({"POST builds": -1})

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0].split("/")
            kind = f"{self.command} {path[4] if len(path) > 4 else path[2]}"
            fault = faults[counts[kind]] if 0 <= counts[kind] < len(faults) else None
            counts[kind] += 1
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if isinstance(fault, int):
                self.send_error(fault)
            elif fault != "hang up":
                headers = {"Content-Type": self.headers.get("Content-Type", "")}
                answer = httpx.request(self.command, farm.url + self.path, content=body, headers=headers, timeout=600)
                self.send_response(answer.status_code)
                self.send_header("Content-Type", answer.headers["Content-Type"])
                self.send_header("Content-Length", str(len(answer.content)))
                self.end_headers()
                self.wfile.write(answer.content[: len(answer.content) // 2] if fault else answer.content)

        def do_POST(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_build_is_waited_for_and_downloaded_through_every_fault(farm, tmp_path):
    with unsteady(farm, FAULTS) as url, Client(url) as client:
        build = client.build(sleeping(0))
        assert client.download(build.artifacts[0], tmp_path).stat().st_size == build.artifacts[0].size


def test_a_log_resumes_where_it_broke_off(farm):
    with unsteady(farm, ["cut short", 503]) as url, Client(url) as client:
        build = client.submit(sleeping(0))
        assert "".join(client.log(build, follow=True)) == log_of(farm, build)


def test_a_matrix_is_submitted_and_followed_through_faults(farm, tmp_path):
    (tmp_path / "op.c").write_text(unique_c())
    with unsteady(farm, [502, "hang up"]) as url:
        run = tffarm("build", "--tensorflow=2.19,2.19.1", settings={"url": url}, cwd=tmp_path)

    assert run.returncode == 0, run.stderr
    assert "502 Bad Gateway. Trying again for 120 s." in run.stderr
    assert (tmp_path / "tensorflow-2.19.1-cpu-linux-x86_64/op.so").exists()


def test_a_long_outage_and_a_refusal_end_the_wait(farm):
    with unsteady(farm, [503] * 100) as url, pytest.raises(UnavailableError, match="503"):
        Client(url, outage_seconds=0.2).wait("0123")
    with pytest.raises(NotFoundError):
        farm.client.wait("0123")


@pytest.mark.slow
def test_the_command_outlasts_a_restart_of_the_farm(tmp_path):
    (tmp_path / "op.c").write_text(unique_c())
    command, port = [*TFFARM, "build", "op.c", "--tensorflow=2.19.1"], str(free_port())
    with serve(tmp_path / "data", "--port", port, "--no-worker") as first:
        run = subprocess.Popen(command, cwd=tmp_path, env=environment({"url": first.url}), stderr=subprocess.PIPE)
        assert b"No live worker" in run.stderr.readline()
        first.process.kill()
    with run:
        assert b"Trying again" in run.stderr.readline()
        with serve(tmp_path / "data", "--port", port):
            assert run.stderr.read().count(b"Compiling op.c") == 1

    assert run.returncode == 0
    assert (tmp_path / "op.so").exists()
