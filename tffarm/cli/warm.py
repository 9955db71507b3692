"""`tffarm warm`."""

import typer

from tffarm.cli import options
from tffarm.cli.progress import conclude, follow
from tffarm.client.connection import connect

app = typer.Typer()


@app.command()
def warm(
    tensorflow: options.TensorFlow,
    cuda: options.Cuda = None,
    platform: options.Platform = None,
    distribution: options.Distribution = None,
    gpu_architectures: options.GpuArchitectures = None,
    cuda_compiler: options.CudaCompiler = None,
    as_json: options.Json = False,
) -> None:
    """Have a worker fetch a target's compilers and precompile its headers, so that the first op is quick."""
    request = options.target_fields(tensorflow, cuda, platform, distribution)
    request |= {"kind": "warm", **options.gpu_fields(gpu_architectures, cuda_compiler)}
    with connect() as client:
        build = follow(client, client.submit(request))
    conclude(build, as_json=as_json)
