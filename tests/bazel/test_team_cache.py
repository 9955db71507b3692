import os
import re
import shutil
import subprocess

import httpx
import pytest

from tests.bazel.web import sha256
from tests.farms import serve, tffarm
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned
from tffarm.tools import Tools
from tffarm_worker.bazel.installation import postdate

TOKEN = 's3cret"token'
ACTION = "a" * 64
RULES = """
def _write(ctx):
    file = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.run_shell(outputs = [file], inputs = ctx.files.srcs, command = "echo {0} > {0}".format(file.path))
    return DefaultInfo(files = depset([file]))

write = rule(_write, attrs = {"srcs": attr.label_list()})
"""


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    settings = {"admin_token": TOKEN, "bazel_max_team_cache_size": 100_000}
    with serve(tmp_path_factory.mktemp("team"), token=TOKEN, **settings) as farm:
        yield farm


def address(section, digest, toolchain="gcc-13"):
    return f"/v1/bazel-cache/{toolchain}/{section}/{digest}"


def result_naming(content):
    digest = b"\x0a\x40" + sha256(content).encode()
    output = b"\x12" + bytes([len(digest)]) + digest
    return b"\x12" + bytes([len(output)]) + output


def test_a_file_comes_back_under_its_own_toolchain_only(team):
    content = os.urandom(5000)
    assert team.http.put(address("cas", sha256(content)), content=content).status_code == 200
    assert team.http.get(address("cas", sha256(content))).content == content
    assert team.http.head(address("cas", sha256(content))).headers["content-length"] == "5000"
    assert team.http.get(address("cas", sha256(content), "clang-18")).status_code == 404


def test_a_file_with_another_digest_is_refused(team):
    refusal = team.http.put(address("cas", sha256(b"whole")), content=b"who")
    assert (refusal.status_code, sha256(b"who") in refusal.json()["detail"]) == (422, True)
    assert team.http.get(address("cas", sha256(b"whole"))).status_code == 404


@pytest.mark.parametrize("path", [address("ac", "abc"), address("other", ACTION), address("ac", ACTION, ".hidden")])
def test_a_malformed_address_is_refused(team, path):
    assert team.http.put(path, content=b"").status_code == 422


@pytest.mark.parametrize("body", [b"\x12\x7f", b"\xff" * 20, b"\x32\x06\x0a\x04../x"])
def test_a_malformed_result_is_refused(team, body):
    assert team.http.put(address("ac", ACTION), content=body).status_code == 422


def test_a_result_is_a_hit_only_while_its_files_are_there(team):
    content = os.urandom(40_000)
    team.http.put(address("cas", sha256(content)), content=content)
    team.http.put(address("ac", ACTION), content=result_naming(content))
    assert team.http.get(address("ac", ACTION)).content == result_naming(content)
    team.http.put(address("ac", ACTION), content=result_naming(content))
    for newer in (os.urandom(40_000), os.urandom(40_000)):
        team.http.put(address("cas", sha256(newer)), content=newer)
    assert [team.http.get(address(*at)).status_code for at in (("ac", ACTION), ("cas", sha256(newer)))] == [404, 200]


def test_a_file_larger_than_the_cache_is_refused(team):
    assert team.http.put(address("cas", sha256(bytes(100_001))), content=bytes(100_001)).status_code == 413


@pytest.mark.parametrize(("method", "allowed"), [("PUT", 200), ("GET", 200)])
def test_the_token_is_needed_and_may_be_a_password(team, method, allowed):
    url = team.url + address("cas", sha256(b""))
    statuses = [httpx.request(method, url, auth=auth).status_code for auth in (None, ("me", "wrong"), ("me", TOKEN))]
    assert statuses == [401, 401, allowed]


@pytest.mark.slow
def test_a_bazel_with_a_clean_output_base_gets_every_action_from_the_cache(team, tmp_path):
    settings = Settings()
    prefix = install_packages(pinned("bazel/6.5.0"), settings.conda_channel, Tools(settings.tools_dir), print)
    install_base = next(prefix.glob("share/bazel/install/*"))
    postdate(install_base)
    lines = tffarm("bazel", "rc", "conda-bazel-6", settings={"url": team.url, "token": TOKEN}).stdout
    build = 'load(":rules.bzl", "write")\nwrite(name = "a")\nwrite(name = "b")\nwrite(name = "c", srcs = ["a", "b"])'
    (workspace := tmp_path / "workspace").mkdir()
    for name, text in {".bazelrc": lines, "WORKSPACE": "", "rules.bzl": RULES, "BUILD": build}.items():
        (workspace / name).write_text(text)

    def processes(output_base):
        startup = ["--batch", "--nohome_rc", f"--install_base={install_base}", f"--output_user_root={output_base}"]
        startup += [f"--server_javabase={prefix}/lib/jvm", "--host_jvm_args=-XX:TieredStopAtLevel=1"]
        command = [prefix / "bin/bazel-real", *startup, "build", "--experimental_repository_disable_download", "//:c"]
        run = subprocess.run(command, cwd=workspace, capture_output=True, text=True, timeout=120)
        assert run.returncode == 0, run.stderr
        assert (workspace / "bazel-bin/c").read_text().endswith("/c\n")
        shutil.rmtree(output_base, ignore_errors=True)
        return re.search(r"processes: (.*)\.", run.stderr)[1]

    assert "remote cache hit" not in processes(tmp_path / "first")
    assert processes(tmp_path / "second") == "3 remote cache hit, 1 internal"
