"""A tool that runs out of disk is the farm's fault, and a source that only says so is not."""

import pytest

from tests.harness.disks import small_disk
from tests.harness.farms import require_docker, serve
from tests.harness.quick_builds import running

WORDS = "No space left on device"


@pytest.fixture(scope="module", params=["docker", "bubblewrap"])
def cramped(request, tmp_path_factory):
    """A farm whose builds have 30 MiB, and its message for a build that needs more."""
    settings = {"sandbox": request.param, "retry_seconds": 0, "max_attempts": 2}
    if request.param == "docker":
        require_docker()
        with serve(tmp_path_factory.mktemp("data"), build_disk="30MiB", **settings) as farm:
            yield farm.client, "TFFARM_BUILD_DISK"
    else:
        data = tmp_path_factory.mktemp("data")
        with small_disk(data / "scratch", "size=30m"), serve(data, **settings) as farm:
            yield farm.client, "The worker's disk is full."


def failure_of(client, source):
    return client.build({"tensorflow": "2.19.1", "sources": {"files": {"op.c": source}}}).failure


@pytest.mark.parametrize(("step", "sizes"), [("compile", [40]), ("link", [4, 4, 4, 4])], ids=["compile", "link"])
def test_a_tool_that_runs_out_of_disk_is_infrastructure(cramped, step, sizes):
    client, words = cramped
    files = {f"{number}.c": f"char large{number}[{mib} << 20] = {{1}};" for number, mib in enumerate(sizes)}
    build = client.build({"tensorflow": "2.19.1", "sources": {"files": files}})
    assert (build.failure.kind, words in build.failure.message) == ("infrastructure", True), "".join(client.log(build))
    # In bubblewrap the objects' copies for the cache lie on the same disk, so it runs out sooner.
    assert build.steps[-1].name == (step if build.provenance.sandbox == "docker" else "compile")


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        (f"#error IO failure on output stream: {WORDS}", "compile"),
        (f'#pragma message "\\nclang: error: {WORDS}"\nnot C', "compile"),
        (f'extern int x __asm__("{WORDS}"); int f(void) {{ return x; }}', "link"),
        (running(f'fputs("error: {WORDS}\\n", stderr); abort();')["sources"]["files"]["op.c"], "load"),
    ],
    ids=["error", "message", "symbol", "constructor"],
)
def test_a_source_cannot_pass_its_own_failure_off_as_that(cramped, source, kind):
    failure = failure_of(cramped[0], source)
    assert (failure.kind, WORDS in failure.message) == (kind, True)
