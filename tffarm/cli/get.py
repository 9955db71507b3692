"""`tffarm get`."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tffarm.cli import options
from tffarm.cli.progress import conclude, follow, write
from tffarm.client.connection import connect
from tffarm.client.destinations import Download
from tffarm.client.http import Client
from tffarm.errors import InvalidInputError
from tffarm.model.names import Output, artifact_name, output_named, outputs_for
from tffarm.platforms import Platform
from tffarm.results import Artifact, Build

app = typer.Typer()


@app.command()
def get(
    tensorflow: options.TensorFlow,
    file: Annotated[
        str | None,
        typer.Argument(
            help="libtensorflow_framework.so (the default), libtensorflow_framework.tar.gz or libtensorflow.tar.gz "
            "(the default with --prefix)."
        ),
    ] = None,
    cuda: options.Cuda = None,
    platform: options.Platform = None,
    distribution: options.Distribution = None,
    output: options.Output = Path(),
    prefix: Annotated[Path | None, typer.Option(metavar="DIR", help="Install the archive there instead.")] = None,
    cuda_libraries: Annotated[
        bool | None,
        typer.Option(
            help="With --prefix, also install the CUDA libraries that TensorFlow opens at run time: gigabytes, from "
            "NVIDIA's wheels. Default: only if the prefix has them already.",
            show_default=False,
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Download TensorFlow's framework library, or libtensorflow with its headers."""
    wanted: Output = "archive" if prefix else "framework"
    if file:
        wanted = output_named(file, tensorflow, Platform.parse(platform or Platform.LINUX_X86_64))
    if prefix and (wanted == "framework" or output != Path()):
        raise InvalidInputError("--prefix installs one of the two archives, and takes the place of --output.")
    if cuda_libraries and (not prefix or cuda == "cpu"):
        raise InvalidInputError("--cuda-libraries needs --prefix, and does not go with --cuda cpu.")
    target = options.target_fields(tensorflow, cuda or ("auto" if cuda_libraries else None), platform, distribution)
    build, written = fetch_output(target, wanted, output, prefix=prefix, cuda_libraries=cuda_libraries)
    conclude(build, written, as_json=as_json)


def fetch_output(
    target: dict[str, object],
    wanted: Output,
    folder: Path = Path(),
    *,
    prefix: Path | None = None,
    cuda_libraries: bool | None = None,
) -> tuple[Build, list[Path]]:
    """Build and download one output. Return the build, with only that artifact listed, and the paths written."""
    with connect() as client:
        build = follow(client, client.submit(target | {"outputs": outputs_for(wanted)}))
        chosen = [one for one in build.artifacts if one.name == artifact_name(wanted, build.target.platform)]
        if prefix and chosen:
            _install(client, build, chosen[0], prefix, cuda_libraries)
            written = [prefix]
        else:
            files = [Download(build, artifact, folder) for artifact in chosen]
            written = write(client, [*files, *(_soname_links(files) if wanted == "framework" else [])])
    return build.model_copy(update={"artifacts": chosen}), written


def _install(client: Client, build: Build, archive: Artifact, prefix: Path, with_cuda: bool | None) -> None:
    from tffarm.client.cuda_libraries import cuda_libraries, has_cuda_libraries
    from tffarm.client.prefix import install, staging
    from tffarm.settings import read_settings

    say = partial(print, file=sys.stderr)
    had_cuda = has_cuda_libraries(prefix)
    with_cuda = bool(build.target.cuda) and (had_cuda if with_cuda is None else with_cuda)
    with staging(prefix) as scratch:
        additions = cuda_libraries(build.target, read_settings(), say) if with_cuda else []
        install(write(client, [Download(build, archive, scratch)])[0], prefix, additions)
    if had_cuda and not with_cuda:
        say(f"Removed NVIDIA's libraries from {prefix}.")


def _soname_links(libraries: list[Download]) -> list[Download]:
    """Return a soname link for each library: the linker looks for the unversioned name, the loader for the soname."""
    links = [replace(one, link_name=Path(one.artifact.link_check.soname or one.file_name).name) for one in libraries]
    return [link for link in links if link.link_name != link.file_name]
