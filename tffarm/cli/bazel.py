"""`tffarm bazel`: TensorFlow from source, and the team cache."""

import hashlib
import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from platformdirs import user_config_path

from tffarm.cli import options
from tffarm.cli.progress import conclude, follow, write
from tffarm.client.connection import connect
from tffarm.client.destinations import downloads_of
from tffarm.disk.atomic import replace_text
from tffarm.errors import InvalidInputError
from tffarm.model.parsing import split_list

app = typer.Typer()
commands = typer.Typer(help="Build TensorFlow from source, or use the team cache.", no_args_is_help=True)
app.add_typer(commands, name="bazel")


@commands.command()
def from_source(
    tensorflow: options.TensorFlow,
    cuda: options.Cuda = None,
    cudnn: Annotated[str | None, typer.Option(metavar="VERSION", help="Such as 8.9 or 9.3.0.")] = None,
    gpu_architectures: options.GpuArchitectures = None,
    cuda_compiler: options.CudaCompiler = None,
    cpu_flags: Annotated[str | None, typer.Option(metavar="LIST", help="Such as -mavx2,-mfma. Default: -mavx.")] = None,
    cxx11_abi: Annotated[bool, typer.Option(help="Which of libstdc++'s two ABIs to use.")] = True,
    monolithic: Annotated[bool, typer.Option("--monolithic", help="One library. No op can link it.")] = False,
    jni: Annotated[bool, typer.Option("--jni", help="Also build libtensorflow_jni.so.")] = False,
    patch: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Applied with -p1. Repeatable.")] = None,
    outputs: Annotated[
        str | None, typer.Option(metavar="LIST", help="Of framework, framework-archive, archive and wheel.")
    ] = None,
    python: Annotated[str | None, typer.Option(metavar="VERSION", help="The wheel's. Default: 3.11.")] = None,
    output: options.Output = Path(),
    as_json: options.Json = False,
) -> None:
    """Compile TensorFlow with Bazel, and download it. This takes hours."""
    patches = {f"{number}-{file.name}": _read(file) for number, file in enumerate(patch or [], 1)}
    settings: dict[str, Any] = {"cudnn": cudnn, "cxx11_abi": cxx11_abi, "monolithic": monolithic, "jni": jni}
    settings["patches"] = list(patches)
    if cpu_flags is not None:
        settings["cpu_flags"] = split_list(cpu_flags)
    request = options.target_fields(tensorflow, cuda, None) | options.gpu_fields(gpu_architectures, cuda_compiler)
    request["from_source"] = settings
    if outputs:
        request["outputs"] = split_list(outputs)
    if python:
        request["python"] = python
    if patches:
        request["sources"] = {"files": patches}
    with connect() as client:
        build = follow(client, client.submit(request))
        written = write(client, downloads_of(build, output))
    conclude(build, written, as_json=as_json)


@commands.command()
def rc(
    toolchain: Annotated[
        str, typer.Argument(help="A name for your compiler and system, such as ubuntu-24.04-gcc-13-x86_64.")
    ],
    read_only: Annotated[bool, typer.Option("--read-only", help="Read the cache, and never upload.")] = False,
) -> None:
    """Print the .bazelrc lines for the team cache of the farm at TFFARM_URL.

    TFFARM_TOKEN is not printed. It goes into a file that only you can read, which the lines import.
    """
    from tffarm.model.names import TOOLCHAIN_PATTERN

    if not re.fullmatch(TOOLCHAIN_PATTERN, toolchain):
        raise InvalidInputError("A toolchain's name is up to 100 letters, digits and . _ + -, such as debian-12-gcc.")
    url = os.environ.get("TFFARM_URL")
    if not url:
        raise InvalidInputError("Set TFFARM_URL to the address of the team's farm.")
    cache = f"{url.rstrip('/')}/v1/bazel-cache/{toolchain}"
    public: list[str] = []
    secret: list[str] = []
    # The URL may contain a password, which makes it a secret too.
    (secret if "@" in url else public).append(f"build --remote_cache={cache}")
    if token := os.environ.get("TFFARM_TOKEN", "").strip():
        secret.append(f"build {_quoted(f'--remote_header=Authorization=Bearer {token}')}")
    if secret:
        public.append(f"try-import {_quoted(str(_write_private_rc(cache, secret)))}")
    print(*public, sep="\n")
    print("# Without this, each developer's PATH makes every action a different one.")
    print("build --incompatible_strict_action_env")
    if read_only:
        print("build --noremote_upload_local_results")


def _quoted(word: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"'


def _write_private_rc(cache: str, lines: list[str]) -> Path:
    """Write the secret lines to a file that only this user can read, and return its path.

    Each cache has one such file, so running the command again replaces the token.
    """
    name = hashlib.sha256(re.sub(r"//.*@", "//", cache).encode()).hexdigest()[:16]
    path = user_config_path("tffarm").absolute() / f"{name}.bazelrc"
    replace_text(path, "".join(f"{line}\n" for line in lines), mode=0o600)
    return path


def _read(patch: Path) -> str:
    try:
        return options.read_file(patch).decode("utf-8-sig")
    except ValueError as error:
        raise InvalidInputError(f"Cannot read {patch} as UTF-8 text: {error}") from error
