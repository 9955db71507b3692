"""`tffarm warm`."""

from typing import Annotated

import typer

from tffarm.cli import options
from tffarm.cli.following import follow, print_build
from tffarm.connection import connect
from tffarm.results import State

app = typer.Typer()


@app.command()
def warm(
    tensorflow: options.TensorFlow,
    cuda: options.Cuda = None,
    platform: options.Platform = None,
    distribution: options.Distribution = None,
    gpu_architectures: Annotated[str | None, typer.Option(metavar="LIST", help="Such as sm_80,sm_90.")] = None,
    cuda_compiler: Annotated[str, typer.Option(metavar="NAME", help="nvcc or clang.")] = "nvcc",
    as_json: options.Json = False,
) -> None:
    """Have a worker fetch a target's compilers and precompile its headers, so that the first op is quick."""
    request = options.target_fields(tensorflow, cuda, platform, distribution)
    request |= {"kind": "warm", "cuda_compiler": cuda_compiler}
    if gpu_architectures:
        request["gpu_architectures"] = gpu_architectures.replace(",", " ").split()
    with connect() as client:
        build = follow(client, client.submit(request))
    if as_json:
        print(build.model_dump_json(indent=2))
    else:
        print_build(build)
    raise typer.Exit(build.state != State.SUCCEEDED)
