"""Sending an artifact."""

from fastapi import Request, Response
from fastapi.responses import FileResponse

from tffarm.errors import NotFoundError
from tffarm.farm import Farm
from tffarm.results import Build


class _Download(FileResponse):
    chunk_size = 1 << 20


def send_artifact(request: Request, farm: Farm, build: Build, name: str, filename: str) -> Response:
    """The artifact `name`, to be saved as `filename`. This blocks: call it from a thread."""
    artifact = next((artifact for artifact in build.artifacts if artifact.name == name), None)
    if artifact is None:
        names = ", ".join(artifact.name for artifact in build.artifacts) or "none"
        raise NotFoundError(f"Build {build.id} ({build.state}) has no artifact {name!r}. It has {names}.")
    headers = {"ETag": f'"{artifact.sha256}"', "X-Content-Type-Options": "nosniff"}
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    path = farm.blobs.local_path(artifact.sha256)
    return _Download(path, headers=headers, media_type="application/octet-stream", filename=filename)
