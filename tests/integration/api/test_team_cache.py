import os
import re
import shutil
import subprocess

import httpx
import pytest

from tests.harness.farms import serve, tffarm
from tests.harness.web import sha256
from tffarm.disk.tools import Tools
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned
from tffarm_worker.bazel.installation import postdate

TOKEN = 's3cret"token'
ACTION = "a" * 64
RULES = """
def _write(ctx):
    file = ctx.actions.declare_file(ctx.label.name)
    folder = ctx.actions.declare_directory(ctx.label.name + ".d")
    command = "echo {0} > {0}; mkdir {1}/in; echo inner {0} > {1}/in/file".format(file.path, folder.path)
    ctx.actions.run_shell(outputs = [file, folder], inputs = ctx.files.srcs, command = command)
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


def field(number, value):
    size = len(value)
    return bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])]) + value


def naming(number, content):
    """A message with this content's digest in that field."""
    return field(number, field(1, sha256(content).encode()))


def result_naming(content):
    return field(2, naming(2, content))


def rc(team, tmp_path, monkeypatch, url=None):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "my config"))
    return tffarm("bazel", "rc", "conda-bazel-6", settings={"url": url or team.url, "token": TOKEN}, umask=0).stdout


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


@pytest.mark.parametrize("lost", ["top", "deep", "listing"])
@pytest.mark.parametrize("form", ["tree", "directories"])
def test_a_result_is_a_hit_only_with_every_file_of_its_folders(team, form, lost):
    top, deep = os.urandom(20), os.urandom(20)
    inner = field(1, naming(2, deep)) + field(1, naming(2, b""))
    outer = field(1, naming(2, top)) + field(2, naming(2, inner))
    if form == "tree":
        listings = [field(1, outer) + field(2, inner)]
        result = field(3, naming(3, listings[0]))
    else:
        listings, result = [inner, outer], field(3, naming(5, outer))
    late = {"top": top, "deep": deep, "listing": listings[0]}[lost]
    team.http.put(address("ac", ACTION), content=result)
    for content in {top, deep, *listings} - {late}:
        team.http.put(address("cas", sha256(content)), content=content)

    assert team.http.get(address("ac", ACTION)).status_code == 404
    team.http.put(address("cas", sha256(late)), content=late)
    assert team.http.get(address("ac", ACTION)).content == result


def test_the_lines_for_a_bazelrc_leave_every_secret_in_a_private_file(team, tmp_path, monkeypatch):
    for url in (team.url, team.url.replace("//", "//me:s3cret@")):
        lines = rc(team, tmp_path, monkeypatch, url)
        (private,) = (tmp_path / "my config/tffarm").iterdir()
        assert "s3cret" not in lines
        assert f'try-import "{private}"\n' in lines
        assert private.stat().st_mode & 0o777 == 0o600
        assert 'build "--remote_header=Authorization=Bearer s3cret\\"token"\n' in private.read_text()
        assert f"--remote_cache={url}/v1/bazel-cache/conda-bazel-6\n" in lines + private.read_text()


def test_a_file_larger_than_the_cache_is_refused(team):
    assert team.http.put(address("cas", sha256(bytes(100_001))), content=bytes(100_001)).status_code == 413


@pytest.mark.parametrize(("method", "allowed"), [("PUT", 200), ("GET", 200)])
def test_the_token_is_needed_and_may_be_a_password(team, method, allowed):
    url = team.url + address("cas", sha256(b""))
    statuses = [httpx.request(method, url, auth=auth).status_code for auth in (None, ("me", "wrong"), ("me", TOKEN))]
    assert statuses == [401, 401, allowed]


@pytest.mark.slow
def test_a_bazel_with_a_clean_output_base_gets_every_action_from_the_cache(team, tmp_path, monkeypatch):
    settings = Settings()
    prefix = install_packages(pinned("bazel/6.5.0"), settings.conda_channel, Tools(settings.tools_dir), print)
    install_base = next(prefix.glob("share/bazel/install/*"))
    postdate(install_base)
    lines = rc(team, tmp_path, monkeypatch)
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

    files = team.data_dir.glob("bazel/team-cache/v1/conda-bazel-6/cas/*/*")
    next(file for file in files if re.fullmatch(rb"inner .*/c\n", file.read_bytes())).unlink()
    results = team.data_dir.glob("bazel/team-cache/v1/conda-bazel-6/ac/*/*")
    statuses = [team.http.get(address("ac", result.name, "conda-bazel-6")).status_code for result in results]
    assert sorted(statuses) == [200, 200, 404]
