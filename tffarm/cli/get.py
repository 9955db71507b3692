"""`tffarm get`."""

from pathlib import Path
from typing import Annotated

import typer

from tffarm.artifact_names import artifact_name, output_named, outputs_for
from tffarm.cli import options
from tffarm.cli.following import download, follow, print_build
from tffarm.connection import connect
from tffarm.results import State
from tffarm.targets.platforms import Platform

app = typer.Typer()


@app.command()
def get(
    tensorflow: options.TensorFlow,
    file: Annotated[
        str | None,
        typer.Argument(
            help="libtensorflow_framework.so (the default), libtensorflow_framework.tar.gz or libtensorflow.tar.gz."
        ),
    ] = None,
    cuda: options.Cuda = None,
    platform: options.Platform = None,
    distribution: options.Distribution = None,
    output: options.Output = Path(),
    as_json: options.Json = False,
) -> None:
    """Download TensorFlow's framework library, or libtensorflow with its headers."""
    wanted = output_named(file, tensorflow, Platform.parse(platform or Platform.LINUX_X86_64)) if file else "framework"
    request = options.target_fields(tensorflow, cuda, platform, distribution) | {"outputs": outputs_for(wanted)}
    with connect() as client:
        build = follow(client, client.submit(request))
        chosen = [one for one in build.artifacts if one.name == artifact_name(wanted, build.target.platform)]
        written = download(client, chosen, output)
    if written and wanted == "framework":
        written += _link_soname(written[0], chosen[0].link_check.soname)
    build = build.model_copy(update={"artifacts": chosen})
    if as_json:
        print(build.model_dump_json(indent=2))
    else:
        print_build(build, written)
    raise typer.Exit(build.state != State.SUCCEEDED)


def _link_soname(library: Path, soname: str | None) -> list[Path]:
    """The linker looks for the plain name, and the loader for the soname."""
    link = library.with_name(Path(soname or library).name)
    if link == library:
        return []
    link.unlink(missing_ok=True)
    link.symlink_to(library.name)
    return [link]
