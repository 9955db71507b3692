"""`tffarm build --wheel`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from tffarm.cli import matrix
from tffarm.cli.progress import follow, print_build, write
from tffarm.client.destinations import downloads_of
from tffarm.client.http import Client
from tffarm.model.wheel_request import WheelOptions
from tffarm.results import State


def build_wheels(
    client: Client, requests: Sequence[matrix.Request], sources: IO[bytes], output: Path, *, as_json: bool
) -> int:
    """Build the requests, which all have the same `wheel`, publish and download the wheels, and return the status."""
    options = WheelOptions.parse(requests[0]["wheel"])
    if len(requests) > 1:
        builds, refusals = matrix.build_all(client, requests, sources)
    else:
        builds, refusals = [follow(client, client.submit(requests[0], sources))], []

    # A version is published once, so it must not go out with a target missing.
    all_built = not refusals and all(build.state == State.SUCCEEDED for build in builds)
    # The build of a package has applied the options itself.
    is_packed = any(build.kind == "package" for build in builds)
    wheels = []
    if all_built and not all(build.target.is_on_pypi for build in builds):
        print("The farm's index serves wheels only for pip's TensorFlow, so it is not published.", file=sys.stderr)
        wheels, builds = builds, []
    elif all_built:
        wheels = client.wheels(builds, **{} if is_packed else options.model_dump())
    written = write(client, [file for wheel in wheels for file in downloads_of(wheel, output)])
    if not all_built:
        print("No wheel was published, since not every target succeeded.", file=sys.stderr)
    if as_json:
        matrix.print_json([*builds, *wheels], refusals)
    else:
        for build in [*builds, *wheels]:
            if build.state != State.SUCCEEDED or (len(requests) == 1 and build in builds):
                print_build(build)
        for path, wheel in zip(written, (wheel for wheel in wheels if wheel.artifacts), strict=True):
            print(f"Wrote {path} (build {wheel.id})")
    return 0 if all_built and all(wheel.state == State.SUCCEEDED for wheel in wheels) else 1
