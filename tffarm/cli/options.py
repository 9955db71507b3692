"""Options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tffarm import platforms
from tffarm.errors import InvalidInputError
from tffarm.model.parsing import split_list

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where the files go.")]
TensorFlow = Annotated[str, typer.Option(metavar="VERSION", help="2.19.1, or 2.19 for its newest patch.")]
CUDA = typer.Option(metavar="VERSION", help="auto, a version such as 12.4, or cpu.")
PLATFORM = typer.Option(metavar="NAME", help=f"One of {', '.join(platforms.Platform)}. The first is the default.")
DISTRIBUTION = typer.Option(metavar="NAME", help="An exact distribution, such as tensorflow-cpu or conda-forge.")
Cuda = Annotated[str | None, CUDA]
Platform = Annotated[str | None, PLATFORM]
Distribution = Annotated[str | None, DISTRIBUTION]
CondaBuild = Annotated[str | None, typer.Option(metavar="BUILD", help="The build of conda-forge's tensorflow-base.")]
GpuArchitectures = Annotated[str | None, typer.Option(metavar="LIST", help="Such as sm_80,sm_90 or H100.")]
CudaCompiler = Annotated[str | None, typer.Option(metavar="NAME", help="nvcc (the default) or clang.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would be done.")]


def target_fields(
    tensorflow: str | None, cuda: str | None, platform: str | None, distribution: str | None = None
) -> dict[str, object]:
    """Return the request fields of the target options that were given, so that a tffarm.toml decides the rest."""
    given = {"tensorflow": tensorflow, "cuda": cuda, "platform": platform, "distribution": distribution}
    return {name: value for name, value in given.items() if value}


def gpu_fields(architectures: str | None, compiler: str | None) -> dict[str, object]:
    given = {"gpu_architectures": architectures and split_list(architectures), "cuda_compiler": compiler}
    return {name: value for name, value in given.items() if value not in (None, "")}


def say(line: str) -> None:
    """Report progress, apart from the result on standard output."""
    print(line, file=sys.stderr)


def read_file(file: Path) -> bytes:
    """Return the content of a file that an option names."""
    try:
        return file.read_bytes()
    except OSError as error:
        raise InvalidInputError(f"Cannot read {file}: {error.strerror}.") from error
