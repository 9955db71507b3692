"""`tffarm build`. It imports the least that it can before it submits, and the rest while the farm is at work."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from tffarm.cli import axes, options
from tffarm.client.connection import connect
from tffarm.client.destinations import downloads_of
from tffarm.client.http import Client
from tffarm.client.packing.clones import local_sources
from tffarm.client.packing.project_file import archive_fields, folder_fields
from tffarm.client.packing.upload import DEFAULT_LIMITS, is_archive_file, packed
from tffarm.errors import InvalidInputError
from tffarm.model.parsing import parse_object

if TYPE_CHECKING:
    from tffarm.linkcheck.target import TensorFlow

app = typer.Typer()

_SEVERAL = "Give several to build a matrix."


@app.command()
def build(
    path: Annotated[
        str, typer.Argument(help="A folder, one source file, a zip, a tar, or a git address such as git+URL@REF.")
    ] = ".",
    tensorflow: Annotated[
        list[str] | None, typer.Option(metavar="VERSION", help=f"2.19.1, or 2.19 for its newest patch. {_SEVERAL}")
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PYTHON|ENVIRONMENT|WHEEL",
            help=f"Build for exactly this TensorFlow, in place of --tensorflow. {_SEVERAL}",
        ),
    ] = None,
    cuda: Annotated[list[str] | None, options.CUDA] = None,
    platform: Annotated[list[str] | None, options.PLATFORM] = None,
    distribution: Annotated[list[str] | None, options.DISTRIBUTION] = None,
    conda_build: options.CondaBuild = None,
    gpu_architectures: options.GpuArchitectures = None,
    cuda_compiler: options.CudaCompiler = None,
    command: Annotated[
        str | None, typer.Option(metavar="LINE", help="Run the project's own build, such as make, in the sandbox.")
    ] = None,
    artifact: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN",
            help="A file of --command to keep. Repeatable. Default: its shared libraries.",
        ),
    ] = None,
    package: Annotated[
        list[str] | None,
        typer.Option(metavar="SPEC", help="A conda-forge package to build with, such as 'zlib 1.3.*'. Repeatable."),
    ] = None,
    patch: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Apply this to the sources first, as patch -p1 does. Repeatable."),
    ] = None,
    compiler: Annotated[str | None, typer.Option(metavar="NAME", help="clang (the default) or gcc.")] = None,
    python: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Such as 3.11: whose wheel to build against, and run commands with."),
    ] = None,
    test_command: Annotated[
        str | None,
        typer.Option(metavar="LINE", help="Test the result with this, such as pytest. '' runs no tests."),
    ] = None,
    test_requires: Annotated[
        list[str] | None,
        typer.Option(metavar="REQUIREMENT", help="What pip installs for the tests, such as 'scipy>=1.11'. Repeatable."),
    ] = None,
    request: Annotated[Path | None, typer.Option(metavar="FILE", help="More fields of the request, as JSON.")] = None,
    output: options.Output = Path(),
    wheel: Annotated[
        bool, typer.Option("--wheel", help="Build the project's own package, or else pack its libraries, as wheels.")
    ] = False,
    wheel_name: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the first library's name.")] = None,
    wheel_version: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Default: the next version, if the libraries have changed.")
    ] = None,
    compile_commands: Annotated[
        bool, typer.Option("--compile-commands", help="Also write a compile_commands.json, for clangd.")
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Build op libraries, and download them. Options win over a tffarm.toml among the sources."""
    fields = _read_request(request) if request else {}
    fields |= options.gpu_fields(gpu_architectures, cuda_compiler)
    given = {"command": command, "artifacts": artifact, "packages": package, "compiler": compiler, "python": python}
    given |= {"test_command": test_command, "test_requires": test_requires, "conda_build": conda_build}
    fields |= {name: value for name, value in given.items() if value is not None}
    if test_command == "":
        from tffarm.model.request import NO_TESTS

        fields |= NO_TESTS
    if patch:
        fields["patches"] = list(map(_read_patch, patch))
    chosen = axes.option_axes(tensorflow=tensorflow, cuda=cuda, platform=platform, distribution=distribution)
    tensorflows = _find_tensorflows(against, fields | chosen) if against else []
    if wheel or wheel_name or wheel_version:
        wheel_fields = {"wheel": {"name": wheel_name, "version": wheel_version}}
    else:
        wheel_fields = {}
    if compile_commands:
        from tffarm.cli.compile_commands import editor_folder, write_for_editor

        folder = editor_folder(path, is_matrix=max(len(tensorflows), *map(len, chosen.values()), 0) > 1)

    with ExitStack() as stack:
        # Connect lazily, so that no local farm is started for sources that cannot be read.
        farm = cache(lambda: stack.enter_context(connect()))
        with local_sources(path, options.say) as local:
            sources = stack.enter_context(packed(local.path, fields | wheel_fields, lambda: farm().limits()))
            client = farm()
            defaults = _project_fields(client, local.path, sources, fields) | fields
        expanded = axes.expand(chosen, defaults, [_exact_fields(client, one) for one in tensorflows])
        if expanded.left_out:
            from tffarm.cli.reports import CONTROLS

            left_out = ", ".join(expanded.left_out).translate(CONTROLS)
            options.say(f"Left out, since TensorFlow has no such build: {left_out}.")
        requests = [fields | local.fields | target for target in expanded.targets]
        if compile_commands and not dry_run:
            write_for_editor(client, requests[0], sources, folder, output, as_json=as_json)
        if wheel_fields:
            wheel_fields["wheel"]["distribution"] = _required_distribution(expanded.targets)
        requests = [one | wheel_fields for one in requests]
        if wheel_fields and not dry_run:
            from tffarm.cli.wheels import build_wheels

            raise typer.Exit(build_wheels(client, requests, sources, output, as_json=as_json))
        if dry_run or len(requests) > 1:
            from tffarm.cli import matrix

            if dry_run:
                raise typer.Exit(matrix.dry_run(client, requests, sources, as_json=as_json))
            raise typer.Exit(matrix.build(client, requests, sources, output, as_json=as_json))
        submitted = client.submit(requests[0], sources)
        from tffarm.cli.progress import conclude, follow, write

        result = follow(client, submitted)
        written = write(client, downloads_of(result, output))
    conclude(result, written, as_json=as_json)


def _find_tensorflows(against: Sequence[str], given: Mapping[str, object]) -> "list[TensorFlow | Path]":
    from tffarm.cli.environments import find_tensorflow
    from tffarm.model.request import TENSORFLOW_FIELDS

    for name in (*TENSORFLOW_FIELDS, "platform"):
        if given.get(name):
            raise InvalidInputError(f"--against names one TensorFlow exactly. Leave out `{name}`.")
    return [find_tensorflow(one) for one in dict.fromkeys(against)]


def _exact_fields(client: Client, tensorflow: "TensorFlow | Path") -> Mapping[str, object]:
    from tffarm.client.against import exact_fields

    return exact_fields(client, tensorflow, options.say)


def _required_distribution(targets: Sequence[Mapping[str, object]]) -> str | None:
    """Return the distribution that a wheel is to require: one of pip's, if every target was named by it."""
    from tffarm.targets.origins import CONDA_DISTRIBUTION

    names = {target.get("distribution") for target in targets}
    name = names.pop() if len(names) == 1 else None
    return name if isinstance(name, str) and name != CONDA_DISTRIBUTION else None


def _project_fields(client: Client, path: Path, upload: IO[bytes], fields: Mapping[str, Any]) -> dict[str, object]:
    if is_archive_file(path):
        return archive_fields(upload, fields, client.limits() or DEFAULT_LIMITS)
    return folder_fields(path)


def _read_request(file: Path) -> dict[str, Any]:
    return parse_object(options.read_file(file), str(file))


def _read_patch(file: Path) -> dict[str, Any]:
    """Return a patch as an entry of `patches`. Its text goes with the request, so it need not be among the sources."""
    from tffarm.model.request import InlinePatch

    return InlinePatch.of(file.name, options.read_file(file)).model_dump(exclude_none=True)
