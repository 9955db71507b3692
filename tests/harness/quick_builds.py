"""Real builds that take about a second, and whose code runs in the load test."""

import hashlib
from uuid import uuid4

import docker
import httpx

from tests.harness.servers import eventually

_HEADERS = ("arpa/inet.h", "fcntl.h", "stdio.h", "stdlib.h", "string.h", "sys/wait.h", "unistd.h")


def running(code=""):
    """Return a unique request whose library runs `code` when it is loaded."""
    includes = "".join(f"#include <{header}>\n" for header in _HEADERS)
    constructor = f"__attribute__((constructor)) static void run(void) {{ {code} }}"
    source = f'{includes}const char* unique = "{uuid4()}";\n{constructor}\n'
    return {"tensorflow": "2.19.1", "sources": {"files": {"op.c": source}}}


def sleeping(seconds):
    return running(f'fputs("asleep\\n", stderr); sleep({seconds});')


def log_of(client, build):
    return "".join(client.log(build.id))


def asleep(client, build, times=1):
    """Wait until the build's code is running, and return the build."""
    eventually(lambda: log_of(client, build).count("asleep\n") >= times, "the build's code runs", 600)
    return build


def assert_whole(client, build):
    assert build.state == "succeeded", log_of(client, build)
    assert log_of(client, build).count("Succeeded.\n") == 1
    assert build.artifacts
    for artifact in build.artifacts:
        with client.stream("GET", artifact.url) as response:
            assert hashlib.sha256(response.read()).hexdigest() == artifact.sha256


def containers_of(build):
    return docker.from_env().api.containers(all=True, filters={"name": f"tffarm-{build.id}"})


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def new_token(url, admin, name, scope, **fields):
    made = httpx.post(f"{url}/v1/tokens", json={"name": name, "scope": scope, **fields}, headers=bearer(admin))
    assert made.status_code == 201, made.text
    return made.json()["secret"]
