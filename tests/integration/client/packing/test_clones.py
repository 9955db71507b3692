import json
import subprocess
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.harness.folders import GIT, write
from tests.harness.ops import call, tar_of, unique_c
from tffarm.client.packing.clones import local_sources
from tffarm.errors import InvalidInputError

PATCH = "--- a/op.c\n+++ b/op.c\n@@ -1 +1 @@\n-int f(void) { return 1; }\n+int f(void) { return 7; }\n"


def commit_of(repository, ref):
    return subprocess.check_output(["git", "rev-parse", f"{ref}^{{commit}}"], cwd=repository, text=True).strip()


@pytest.fixture(scope="module")
def repositories(tmp_path_factory):
    """A repository with three versions, and a submodule that is not at the tip of its branch."""
    top = tmp_path_factory.mktemp("repositories")
    save = f"git add -A && {GIT} commit -qm commit"
    write(top / "module", {"module.h": "pinned\n"}, f"git init -q -b main && {save}")
    steps = [
        f"git init -q -b main && {GIT} submodule -q add ../module.git module && {save} && {GIT} tag -am v1 v1",
        f"git checkout -qb feature/x && echo feature > version && {save}",
        f"git checkout -q main && echo untagged > version && {save} && echo tip > version && {save}",
        f"cd ../module && echo later > module.h && {save} && git push -q ../module.git main",
        "cd .. && git clone -q --bare project project.git",
        "git -C project.git update-server-info && git -C module.git update-server-info",
    ]
    write(top, {}, "git clone -q --bare module module.git")
    files = {"version": "first\n", "ops/op.c": "int f(void) { return 1; }\n", "ops/unique.c": unique_c()}
    write(
        top / "project",
        files,
        f"git init -q -b main && git remote add origin {top}/project.git && " + " && ".join(steps),
    )
    return top


@contextmanager
def http_server(folder):
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def host(repositories):
    with http_server(repositories) as host:
        yield host


@pytest.fixture(autouse=True)
def users_git(tmp_path_factory, monkeypatch):
    settings = tmp_path_factory.mktemp("git") / "config"
    settings.write_text('[protocol "file"]\nallow = always\n[core]\nautocrlf = true\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.mark.parametrize("scheme", ["file", "http"])
@pytest.mark.parametrize(
    ("ref", "version"), [("", "tip"), ("v1", "first"), ("feature/x", "feature"), (40, "untagged"), (8, "untagged")]
)
def test_a_branch_a_tag_or_a_commit_is_checked_out_with_its_submodules(repositories, host, scheme, ref, version):
    url = f"file://{repositories}/project.git" if scheme == "file" else f"http://{host}/project.git"
    ref = commit_of(repositories / "project", "main~")[:ref] if isinstance(ref, int) else ref

    with local_sources(f"git+{url}@{ref}" if ref else f"git+{url}") as local:
        assert (local.path / "version").read_bytes() == f"{version}\n".encode()
        assert (local.path / "module/module.h").read_bytes() == b"pinned\n"
    assert (local.origin.address, local.origin.commit) == (url, commit_of(repositories / "project", ref or "main"))
    assert not local.path.exists()


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("absent.git", "Cannot clone http://127.0.0.1"),
        ("project.git@absent", "Cannot find the branch, tag or commit absent"),
        ("project.git@abcdef12", "Cannot find the branch, tag or commit abcdef12"),
        ("project.git#subdirectory=version", "has no folder version"),
    ],
)
def test_a_refusal_names_the_cause_and_no_credentials(host, ending, reason):
    with pytest.raises(InvalidInputError, match=reason) as refusal, local_sources(f"http://me:secret@{host}/{ending}"):
        pass
    assert "secret" not in str(refusal.value)


def test_the_command_builds_an_address_with_a_patch_and_the_build_records_both(farm, repositories, host, tmp_path):
    write(tmp_path, {"fix.patch": PATCH})
    options = ["--tensorflow", "2.19.1", "--patch", "fix.patch", "--json"]
    commit = commit_of(repositories / "project", "v1")

    run = farm.run("build", f"http://me:secret@{host}/project.git@v1#subdirectory=ops", *options, cwd=tmp_path)

    build = json.loads(run.stdout)
    assert call(tmp_path / build["artifacts"][0]["name"]) == 7
    assert build["origin"] == {"address": f"http://{host}/project.git", "commit": commit, "subdirectory": "ops"}
    assert build["request"] == {"tensorflow": "2.19.1", "patches": ["fix.patch"]}
    for text in (farm.run("show", build["id"]).stdout, farm.http.get(f"/builds/{build['id']}").text):
        assert [word in text for word in (f"project.git at {commit}", "fix.patch", "secret")] == [True, True, False]

    sources = {path.name: path.read_bytes() for path in (repositories / "project/ops").iterdir()}
    (tmp_path / "ops.tar.gz").write_bytes(tar_of(sources, "w:gz").read())
    again = json.loads(farm.run("build", "ops.tar.gz", *options, cwd=tmp_path).stdout)
    assert (again["id"], again["cached"], again["origin"]) == (build["id"], True, None)
