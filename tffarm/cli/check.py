"""`tffarm check` and `tffarm explain`. Neither needs a farm."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel
from pydantic_core import to_json
from rich.console import Console

from tffarm.cli import options
from tffarm.cli.reports import print_findings, print_link_checks
from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.linkcheck.report import LinkCheck
from tffarm.platforms import Platform

app = typer.Typer()

MAX_LOG_BYTES = 64 << 20

Json = Annotated[bool, typer.Option("--json", help="Print a JSON list.")]


@app.command()
def check(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Libraries, programs, wheels, jars, tarballs or folders. With none, --against is checked."),
    ] = None,
    fits: Annotated[bool, typer.Option("--fits", help="Say which TensorFlow releases they fit.")] = False,
    tensorflow: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Check against this release, as pip installs it.")
    ] = None,
    distribution: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Another distribution of it, such as tensorflow-cpu or conda-forge."),
    ] = None,
    conda_build: options.CondaBuild = None,
    cuda: Annotated[
        str | None, typer.Option(metavar="VERSION", help="The CUDA toolkit where it will run, or auto.")
    ] = None,
    platform: Annotated[str | None, typer.Option(metavar="NAME", help=f"One of {', '.join(Platform)}.")] = None,
    against: Annotated[
        str | None, typer.Option(metavar="PATH", help="Check against a Python, an environment or a library folder.")
    ] = None,
    gpu: Annotated[str | None, typer.Option(metavar="NAME", help="The GPU, such as H100 or sm_90.")] = None,
    system: Annotated[
        str | None, typer.Option("--os", metavar="NAME", help="The system, such as ubuntu-22.04 or macos-13.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say whether binaries will load, and if not, why and what to do. They are read, never run."""
    from tffarm.checker import Checker, CheckRequest
    from tffarm.cli.environments import against_environment
    from tffarm.cli.package_reports import print_fits, print_installation
    from tffarm.linkcheck.contents import printable
    from tffarm.linkcheck.packages import by_distribution, fits_nothing
    from tffarm.settings import read_settings

    if not files and against is None:
        raise InvalidInputError("Name a file to check, or an installation with --against PYTHON.")
    if against is not None and (tensorflow or distribution or cuda):
        raise InvalidInputError(
            "--against finds TensorFlow and CUDA: leave out --tensorflow, --distribution and --cuda."
        )
    release = {"tensorflow": tensorflow, "distribution": distribution, "conda_build": conda_build, "platform": platform}
    request = CheckRequest.parse(release | {"cuda": cuda, "gpu": gpu, "os": system, "fits": fits})
    environment = None if against is None else against_environment(against, platform)
    checker = Checker(request, read_settings(), options.say, environment)

    by_input, refusals = ({} if files else {"": checker.check_installation()}), []
    for path in files or ():
        try:
            by_input[printable(path)] = checker.check_path(path)
        except InvalidInputError as error:
            refusals.append(str(error))
    reports = [report for of_input in by_input.values() for report in of_input]
    is_only_fit = fits and not (tensorflow or against)
    if is_only_fit:
        by_input = {key: part for name, whole in by_input.items() for key, part in by_distribution(name, whole).items()}
    if as_json and reports:
        _print_json(reports)
    elif not files:
        print_installation(reports, Console())
    elif is_only_fit:
        print_fits(by_input, Console())
    else:
        print_link_checks(reports, Console())
    if refusals:
        raise InvalidInputError("\n".join(dict.fromkeys(refusals)))
    if any(map(fits_nothing if is_only_fit else _any_fails, by_input.values())):
        raise typer.Exit(1)


@app.command()
def explain(
    file: Annotated[Path | None, typer.Argument(help="An error message or a log. Default: standard input.")] = None,
    tensorflow: Annotated[
        str | None, typer.Option(metavar="VERSION", help="The TensorFlow that failed, which rules out some causes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Name the cause and the fix of an error from a loader, a linker, a compiler, Bazel, TensorFlow or a binding."""
    from tffarm.linkcheck import explanations
    from tffarm.linkcheck.explanations.logs import decode

    text = decode(_read_log(file))
    if tensorflow:
        from tffarm.checker import Checker, CheckRequest
        from tffarm.settings import read_settings

        findings = Checker(CheckRequest.parse({"tensorflow": tensorflow}), read_settings(), options.say).explain(text)
    else:
        findings = explanations.explain(text)
    if as_json:
        _print_json(findings)
    elif findings:
        print_findings(findings, Console())
    else:
        print("No error in this text is known. If a binary does not load, `tffarm check FILE` reads the binary itself.")


def _read_log(file: Path | None) -> bytes:
    if file is None or str(file) == "-":
        if sys.stdin.isatty():
            print("Paste the error, then press Ctrl-D.", file=sys.stderr)
        log = sys.stdin.buffer.read(MAX_LOG_BYTES + 1)
    else:
        try:
            with file.open("rb") as stream:
                log = stream.read(MAX_LOG_BYTES + 1)
        except OSError as error:
            raise InvalidInputError(f"Cannot read {file}: {error.strerror}. Text goes to standard input.") from error
    if len(log) > MAX_LOG_BYTES:
        raise TooLargeError(f"The text passes the limit of {MAX_LOG_BYTES >> 20} MiB. Give the part with the errors.")
    if log.startswith((b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")):
        raise InvalidInputError("This is a binary, not the text of an error. Use `tffarm check` on it.")
    return log


def _any_fails(reports: Sequence[LinkCheck]) -> bool:
    return any(report.verdict == "fail" for report in reports)


def _print_json(items: Sequence[BaseModel]) -> None:
    typer.echo(to_json(items, indent=2))
