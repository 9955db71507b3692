"""What a workspace downloads, in real Bazel and real pip, from servers on loopback."""

import base64
import hashlib
import subprocess

import pytest

from tests.harness.farms import require_docker, serve
from tests.harness.web import certified, sha256, tar_gz, trusting, web_server
from tests.harness.workspaces import HTTP_ARCHIVE, PROGRAM, build

PIP_RULE = """
def _pip(ctx):
    pip = ctx.execute(["python3", "-c", "import ensurepip as e, glob; print(*glob.glob(e.__path__[0] + '/*/pip*'))"])
    ran = ctx.execute(["python3", pip.stdout.strip() + "/pip", "--isolated", "download", "--no-deps"] + ctx.attr.words)
    if ran.return_code:
        fail(ran.stderr)
    ctx.file("BUILD", "cc_library(name = 'library', visibility = ['//visibility:public'])")

pip = repository_rule(_pip, attrs = {"words": attr.string_list()})
"""


def library(define):
    rule = f'cc_library(name = "library", defines = ["{define}"], visibility = ["//visibility:public"])'
    return tar_gz({"BUILD": rule})


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return certified(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def secure(certificate):
    with web_server(certificate) as server:
        yield server


@pytest.fixture(scope="module")
def online(web, secure, certificate, tmp_path_factory):
    hosts = f'["{web.host}", "{secure.host}", "public"]'
    with trusting(certificate), serve(tmp_path_factory.mktemp("online"), bazel_download_hosts=hosts) as farm:
        yield farm


def printing(expression, *repositories):
    return {
        "BUILD": PROGRAM.format([f"@{name}//:library" for name in repositories]),
        "main.cc": f"#include <iostream>\nint main() {{ std::cout << {expression}; }}",
    }


def log_of(farm, result):
    return "".join(farm.client.log(result.id))


def output_of(farm, result, folder):
    assert result.state == "succeeded", log_of(farm, result)
    return subprocess.check_output([farm.client.download(result.artifacts[0], folder)], text=True)


def test_nested_downloads_and_pip_are_served_in_one_run_of_bazel(online, web, secure, tmp_path):
    inner, unpinned = library("TWO=2"), library("FORTY=40")
    integrity = f"sha512-{base64.b64encode(hashlib.sha512(inner).digest()).decode()}"
    declare = f'http_archive(name = "inner", url = "{web.add("/inner/v1.tar.gz", inner)}", integrity = "{integrity}")'
    outer = tar_gz({"BUILD": "", "deps.bzl": f"{HTTP_ARCHIVE}def deps():\n    {declare}"})
    urls = [web.add("/dead/v1.tar.gz", None), secure.add("/outer/v1.tar.gz", outer)]
    workspace = f"""{HTTP_ARCHIVE}
http_archive(name = "outer", urls = {urls}, sha256 = "{sha256(outer)}")
load("@outer//:deps.bzl", "deps")
deps()
http_archive(name = "unpinned", url = "{secure.add("/main.tar.gz", unpinned)}")
load("//:pip.bzl", "pip")
pip(name = "wheels", words = ["six==1.16.0"])
"""
    files = printing("FORTY + TWO", "inner", "unpinned", "wheels") | {"WORKSPACE": workspace, "pip.bzl": PIP_RULE}

    result = build(online, files)

    assert output_of(online, result, tmp_path) == "42"
    inputs = result.provenance.inputs
    assert (inputs["@outer v1.tar.gz"], inputs["@inner v1.tar.gz"]) == (sha256(outer), sha256(inner))
    assert inputs[f"https://{secure.host}/main.tar.gz"] == sha256(unpinned)
    assert any(name.endswith("/six-1.16.0-py2.py3-none-any.whl") for name in inputs)
    assert sum(" bazel " in command for command in result.provenance.commands) == 1
    assert "ERROR" not in log_of(online, result)


@pytest.mark.slow
@pytest.mark.parametrize("is_rewritten", [False, True])
def test_a_pin_holds_until_the_workspace_declares_another_checksum(online, secure, tmp_path, is_rewritten):
    path = f"/moving-{is_rewritten}.tar.gz"
    mirror = {".bazelrc": "common --experimental_downloader_config=mirror.cfg"}
    mirror["mirror.cfg"] = f"rewrite absent.invalid/(.*) {secure.host}/$1"

    def value(number, more=""):
        url = f"https://{'absent.invalid' if is_rewritten else secure.host}{path}"
        files = printing(f"V /* {number} */", "v") | (mirror if is_rewritten else {})
        result = build(online, files | {"WORKSPACE": f'{HTTP_ARCHIVE}http_archive(name = "v", url = "{url}"{more})'})
        return output_of(online, result, tmp_path / str(number))

    secure.add(path, library("V=1"))
    first, second = value(1), library("V=2")
    secure.add(path, second)
    assert [first, value(2), value(3, f', sha256 = "{sha256(second)}"')] == ["1", "1", "2"]


@pytest.mark.slow
def test_a_dead_a_forbidden_and_an_altered_download_are_named(online, web):
    forbidden = web.add("/forbidden.tar.gz", b"").replace("127.0.0.1", "localhost")
    urls = {"altered": web.add("/altered.tar.gz", b"x"), "dead": web.add("/dead.tar.gz", None), "forbidden": forbidden}
    declarations = (f'http_archive(name = "{key}", url = "{url}", sha256 = "{"0" * 64}")' for key, url in urls.items())
    failure = build(online, printing("0", *urls) | {"WORKSPACE": HTTP_ARCHIVE + "\n".join(declarations)}).failure
    altered, dead, refused = sorted(failure.message.splitlines())
    assert failure.kind == "dependency"
    assert f"@altered cannot be fetched. {urls['altered']} has the sha256 {sha256(b'x')}, not 000" in altered
    assert dead.endswith(f"@dead cannot be fetched. {urls['dead']} answers 404 Not Found.")
    assert f"@forbidden cannot be fetched. {forbidden} leads to localhost" in refused
    assert "/forbidden.tar.gz" not in web.requested


@pytest.mark.slow
def test_a_repository_rules_own_failure_is_reported_as_that(farm):
    rule = 'def _find(ctx):\n    fail("no libfoo under /opt")\nfind = repository_rule(_find)'
    files = {"WORKSPACE": 'load("//:find.bzl", "find")\nfind(name = "foo")', "find.bzl": rule}
    message = build(farm, printing("0", "foo") | files).failure.message
    assert message.startswith("The repository rule of @foo failed.")
    assert ("no libfoo under /opt" in message, "network" in message) == (True, False)


@pytest.mark.slow
def test_a_git_repository_is_told_what_to_use_instead(online, web):
    workspace = 'load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")\n'
    workspace += f'git_repository(name = "foo", remote = "http://{web.host}/foo.git", tag = "v1")'
    failure = build(online, printing("0", "foo") | {"WORKSPACE": workspace}).failure
    assert (failure.kind, failure.message.partition(",")[0]) == ("dependency", "@foo is a git clone")


@pytest.mark.slow
def test_pip_is_told_why_an_index_is_refused(farm, web):
    words = ["--retries=0", f"--index-url={web.add('/refused/', b'')}", "six"]
    files = {"WORKSPACE": f'load("//:pip.bzl", "pip")\npip(name = "wheels", words = {words})', "pip.bzl": PIP_RULE}
    message = build(farm, printing("0", "wheels") | files).failure.message
    assert f"http://{web.host}/refused/six/ leads to {web.host}, which the operator has not listed" in message
    assert "/refused/six/" not in web.requested


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["docker", "bubblewrap"])
def test_a_sandbox_has_its_channel_and_still_no_network(web, tmp_path, sandbox):
    if sandbox == "docker":
        require_docker()
    fetch = f"python3 -c 'import urllib.request as u; u.urlopen(\\\"{web.add('/from-a-genrule', b'')}\\\")'"
    generate = f'genrule(name = "g", outs = ["g.cc"], cmd = "{fetch} 2> /dev/null || echo \'int main() {{}}\' > $@")'
    large = tar_gz({"BUILD": "cc_library(name = 'library', visibility = ['//visibility:public'])", "x": noise()})
    url = web.add("/large.tar.gz", large)
    files = {
        "WORKSPACE": f'{HTTP_ARCHIVE}http_archive(name = "v", url = "{url}", sha256 = "{sha256(large)}")',
        "BUILD": f'cc_binary(name = "main", srcs = ["g.cc"], deps = ["@v//:library"])\n{generate}',
    }
    with serve(tmp_path, "--sandbox", sandbox, bazel_download_hosts=f'["{web.host}"]') as farm:
        assert output_of(farm, build(farm, files), tmp_path) == ""
    assert "/from-a-genrule" not in web.requested


def noise():
    return hashlib.shake_128().hexdigest(20 << 20)
