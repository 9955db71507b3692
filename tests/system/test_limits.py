"""A build that will not stop is stopped, and the one beside it is not."""

import pytest

from tests.harness.farms import require_docker, serve
from tests.harness.quick_builds import asleep, assert_whole, containers_of, log_of, running, sleeping
from tests.harness.servers import eventually

# Each goes well past its limit and then waits, so that it would do no harm even where no limit held.
GREEDY = {
    "memory": (
        "for (int n = 0; n < 2000; n++) { char* volatile mib = malloc(1 << 20); memset(mib, 1, 1 << 20); } pause();",
        "out-of-memory",
        "TFFARM_BUILD_MEMORY",
    ),
    "processes": ("for (int n = 0; n < 200 && fork(); n++); pause();", "load", "TFFARM_BUILD_PROCESSES"),
    "disk": (
        'static char data[1 << 20]; FILE* file = fopen("/tmp/filler", "w");'
        "for (int n = 0; n < 200; n++) fwrite(data, 1, sizeof data, file); pause();",
        "load",
        "TFFARM_BUILD_DISK",
    ),
    "output": ('for (;;) fputs("more and more and more and more\\n", stderr);', "load", "TFFARM_MAX_LOG_SIZE"),
}


@pytest.fixture(scope="module", params=["docker", pytest.param("bubblewrap", marks=pytest.mark.slow)])
def limited(request, tmp_path_factory):
    if request.param == "docker":
        require_docker()
    limits = {"build_memory": "1GiB", "build_processes": 64, "build_disk": "64MiB", "max_log_size": "100kB"}
    with serve(tmp_path_factory.mktemp("limited"), "--sandbox", request.param, silence_seconds=120, **limits) as farm:
        assert_whole(farm.client, farm.client.build(running()))
        yield farm.client


def test_endless_use_of_anything_ends_that_build_alone(limited):
    bystander = asleep(limited, limited.submit(sleeping(600)))
    for name, (code, kind, setting) in GREEDY.items():
        build = limited.build(running(code))
        assert (build.failure.kind, build.attempts) == (kind, 1), name
        assert setting in build.failure.message
        assert len(log_of(limited, build)) < 101_000
    assert (limited.get(bystander.id).state, limited.get(bystander.id).attempts) == ("running", 1)
    limited.cancel(bystander.id)
    assert_whole(limited, limited.build(running()))


def test_cancelling_ends_the_container(farm):
    require_docker()
    build = asleep(farm.client, farm.client.submit(sleeping(600)))
    assert containers_of(build)
    assert farm.client.cancel(build.id).state == "cancelled"
    eventually(lambda: not containers_of(build), "the container is removed")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("silence_seconds", "No output came for 3 seconds."),
        ("build_seconds", "The build passed its limit of 3 seconds."),
    ],
)
@pytest.mark.slow
def test_a_build_is_stopped_when_it_is_silent_or_takes_too_long(tmp_path, setting, message):
    with serve(tmp_path, **{setting: 3}) as strict:
        build = strict.client.build(sleeping(600))
    assert (build.failure.kind, build.failure.message, build.attempts) == ("timeout", message, 1)
