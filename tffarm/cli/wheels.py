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
    client: Client,
    requests: Sequence[matrix.Request],
    sources: IO[bytes],
    output: Path,
    name: str | None,
    version: str | None,
    *,
    as_json: bool,
) -> int:
    """Build every request, pack and download a wheel for each platform, and return the exit status."""
    distributions = {request.get("distribution") for request in requests}
    required = distributions.pop() if len(distributions) == 1 else None
    options = WheelOptions.parse({"name": name, "version": version, "distribution": required})
    if len(requests) > 1:
        builds, refusals = matrix.build_all(client, requests, sources)
    else:
        builds, refusals = [follow(client, client.submit(requests[0], sources))], []

    # A version is published once, so it must not go out with a target missing.
    all_built = not refusals and all(build.state == State.SUCCEEDED for build in builds)
    wheels = client.wheels(builds, **options.model_dump()) if all_built else []
    written = write(client, [file for wheel in wheels for file in downloads_of(wheel, output)])
    if not all_built:
        print("No wheel was packed, since not every target was built.", file=sys.stderr)
    if as_json:
        matrix.print_json([*builds, *wheels], refusals)
    else:
        for build in [*builds, *wheels]:
            if build.state != State.SUCCEEDED or (len(requests) == 1 and build in builds):
                print_build(build)
        for path, wheel in zip(written, (wheel for wheel in wheels if wheel.artifacts), strict=True):
            print(f"Wrote {path} (build {wheel.id})")
    return 0 if all_built and all(wheel.state == State.SUCCEEDED for wheel in wheels) else 1
