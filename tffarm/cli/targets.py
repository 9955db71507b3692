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
        platforms.add_row(row.platform, str(row.workers), _newest_patches(row.tensorflow))
        if row.conda_forge:
            platforms.add_row("  conda-forge", "", _newest_patches(row.conda_forge))
    toolkits = Table("CUDA", "From", "GPU architectures", box=None, pad_edge=False)
    for toolkit in possible.cuda:
        toolkits.add_row(toolkit.version, toolkit.source, " ".join(toolkit.gpu_architectures))
    Console().print(platforms, "", toolkits)


def _newest_patches(versions: list[str]) -> str:
    return " ".join({tuple(version.split(".")[:2]): version for version in versions}.values())
