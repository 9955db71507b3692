"""`tffarm init`."""

import json
import os
import re
import shlex
import unicodedata
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Annotated

import typer

from tffarm.cli import options
from tffarm.errors import InvalidInputError

app = typer.Typer()

_STARTER = Path(__file__).parent.parent / "starter"
_DEFAULT_TENSORFLOW = "2.19"
_EXAMPLE = """\
from pathlib import Path

import tensorflow as tf

ops = tf.load_op_library(str(Path(__file__).resolve().with_name("{name}.so")))
print(ops.{function}([1.0, 2.0, 3.0], factor=2.0))
"""


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The new project's folder. The op is named after it.")] = Path(),
    tensorflow: Annotated[
        str | None, typer.Option(metavar="VERSION", help=f"By default the installed one, or {_DEFAULT_TENSORFLOW}.")
    ] = None,
    cuda: options.Cuda = None,
) -> None:
    """Write a working op project to start from. With --cuda it has a GPU kernel too."""
    if tensorflow and not re.match(r"v?\d+\.\d+", tensorflow):
        raise InvalidInputError(f"--tensorflow takes a version such as 2.19 or 2.19.1, not {tensorflow!r}.")
    if cuda and not re.fullmatch(r"auto|cpu|\d+(\.\d+){0,2}", cuda):
        raise InvalidInputError(f"--cuda takes auto, cpu or a version such as 12.4, not {cuda!r}.")
    ascii_name = unicodedata.normalize("NFKD", folder.resolve().name).encode("ascii", "ignore").decode()
    words = re.findall(r"[a-z]{2,}", ascii_name.lower()) or ["my"]
    # With this suffix, the name never clashes with one of TensorFlow's built-in ops.
    function = "_".join([*words, "scale"])
    name = "_".join(re.findall(r"[a-z0-9]+", ascii_name.lower())) or "my"
    has_gpu = cuda not in (None, "cpu")

    sources = {f"{name}.cc": "scale_op.cc"} | ({f"{name}.cu.cc": "scale.cu.cc"} if has_gpu else {})
    op = function.title().replace("_", "")
    files = {file: re.sub(r"\bScale\b", op, (_STARTER / source).read_text("utf-8")) for file, source in sources.items()}
    release = tensorflow or _installed_tensorflow()
    fields = {"tensorflow": release} | ({"cuda": cuda} if has_gpu else {})
    files["tffarm.toml"] = "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())
    files["tffarm.toml"] += f'\n[[libraries]]\nname = "{name}"\nsrcs = ["*.cc"]\n'
    files["example.py"] = _EXAMPLE.format(name=name, function=function)

    existing = [file for file in files if os.path.lexists(folder / file)]
    if existing:
        raise InvalidInputError(f"{folder / existing[0]} exists already, so nothing was written. Name a new folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            (folder / file).write_text(text, "utf-8")
    except OSError as error:
        raise InvalidInputError(f"Cannot write in {folder}: {error.strerror}.") from error
    steps = [f"cd {shlex.quote(str(folder))}", "tffarm build", f"python example.py  # with TensorFlow {release}"]
    print(f"Wrote {', '.join(files)}. Next:", *steps, sep="\n  ")


def _installed_tensorflow() -> str:
    for distribution in ("tensorflow", "tensorflow-cpu", "tensorflow-macos"):
        try:
            return version(distribution)
        except PackageNotFoundError:
            continue
    return _DEFAULT_TENSORFLOW
