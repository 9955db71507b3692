"""`tffarm build`."""

import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from tffarm.cli import options
from tffarm.cli.following import conclude, download, follow
from tffarm.connection import connect
from tffarm.errors import InvalidInputError
from tffarm.parsing import parse_object, split_list
from tffarm.sources.packing import packed

app = typer.Typer()

_SEVERAL = "Several, with commas, make a matrix."


@app.command()
def build(
    path: Annotated[Path, typer.Argument(help="A folder, one source file, or a tar, tar.gz or zip.")] = Path(),
    tensorflow: Annotated[
        str | None, typer.Option(metavar="VERSION", help=f"2.19.1, or 2.19 for its newest patch. {_SEVERAL}")
    ] = None,
    cuda: options.Cuda = None,
    platform: options.Platform = None,
    distribution: options.Distribution = None,
    gpu_architectures: options.GpuArchitectures = None,
    cuda_compiler: options.CudaCompiler = None,
    request: Annotated[Path | None, typer.Option(metavar="FILE", help="More fields of the request, as JSON.")] = None,
    output: options.Output = Path(),
    wheel: Annotated[bool, typer.Option("--wheel", help="Pack the libraries as a wheel for each platform.")] = False,
    wheel_name: Annotated[str | None, typer.Option(metavar="NAME", help="By default the first library's.")] = None,
    wheel_version: Annotated[
        str | None, typer.Option(metavar="VERSION", help="By default the next, if the libraries have changed.")
    ] = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Build op libraries, and download them. Options win over a tffarm.toml among the sources."""
    fields = _read_request(request) if request else {}
    fields |= options.gpu_fields(gpu_architectures, cuda_compiler)
    axes = [_axis(values) for values in (tensorflow, cuda, platform, distribution)]
    requests = [fields | options.target_fields(*values) for values in itertools.product(*axes)]

    with packed(path, _earlier_outputs(path, output, fields)) as sources, connect() as client:
        if (wheel or wheel_name or wheel_version) and not dry_run:
            from tffarm.cli.wheels import build_wheels

            raise typer.Exit(
                build_wheels(client, requests, sources, output, wheel_name, wheel_version, as_json=as_json)
            )
        if dry_run or len(requests) > 1:
            from tffarm.cli import matrix

            if dry_run:
                raise typer.Exit(matrix.dry_run(client, requests, sources, as_json=as_json))
            raise typer.Exit(matrix.build(client, requests, sources, output, as_json=as_json))
        result = follow(client, client.submit(requests[0], sources))
        written = download(client, result.artifacts, output)
    conclude(result, written, as_json=as_json)


def _axis(values: str | None) -> list[str]:
    return list(dict.fromkeys(split_list(values or ""))) or [values or ""]


def _read_request(file: Path) -> dict[str, Any]:
    try:
        return parse_object(file.read_bytes(), str(file))
    except OSError as error:
        raise InvalidInputError(f"Cannot read {file}: {error.strerror}.") from error


def _earlier_outputs(sources: Path, output: Path, fields: dict[str, Any]) -> Callable[[Path], bool]:
    """Uploaded with the sources, the last build's files would make the next one miss the cache."""
    folder, project = output.resolve(), sources / "tffarm.toml"
    named = json.dumps(fields, ensure_ascii=False)
    named += project.read_text("utf-8", "replace") if project.is_file() else ""

    def is_output(path: Path) -> bool:
        if path.suffix not in (".so", ".dylib", ".whl") and ".so." not in path.name:
            return False
        parent = path.parent.resolve()
        # A prebuilt library may be linked by its short name, or needed by another.
        may_be_linked = path.name in named or ("link" in named and path.name.startswith("lib"))
        is_of_a_matrix = parent.parent == folder and parent.name.startswith("tensorflow-")
        return is_of_a_matrix or (parent == folder and not may_be_linked)

    return is_output
