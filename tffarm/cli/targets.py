"""`tffarm targets`."""

import typer
from rich.console import Console
from rich.table import Table

from tffarm.cli import options
from tffarm.client.connection import connect

app = typer.Typer()


@app.command()
def targets(as_json: options.Json = False) -> None:
    """List the TensorFlow releases, platforms and CUDA toolkits that can be built for."""
    with connect() as client:
        possible = client.targets()
    if as_json:
        print(possible.model_dump_json(indent=2))
        return
    platforms = Table("Platform", "Workers", "TensorFlow, newest patches", box=None, pad_edge=False)
    for row in possible.platforms:
        newest = {version.rpartition(".")[0]: version for version in row.tensorflow}
        platforms.add_row(row.platform, str(row.workers), " ".join(newest.values()))
    toolkits = Table("CUDA", "From", "GPU architectures", box=None, pad_edge=False)
    for toolkit in possible.cuda:
        toolkits.add_row(toolkit.version, toolkit.source, " ".join(toolkit.gpu_architectures))
    Console().print(platforms, "", toolkits)
