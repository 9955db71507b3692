"""`tffarm init`, which copies the project in `tffarm/starter` under new names."""

import json
import keyword
import os
import re
import shlex
import sys
import unicodedata
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Annotated

import typer

from tffarm.cli.axes import option_axes
from tffarm.errors import InvalidInputError

app = typer.Typer()

_STARTER = Path(__file__).parent.parent / "starter"
_FILES = (
    "pyproject.toml",
    "tffarm.toml",
    ".gitignore",
    "my_op/__init__.py",
    "src/scale_op.cc",
    "tests/conftest.py",
    "tests/test_scale.py",
    "example.py",
)
_GPU_KERNEL = "src/scale.cu.cc"
_DEFAULT_TENSORFLOW = "2.19"
_MAX_NAME_LENGTH = 60
_TAKEN_NAMES = re.compile(
    # The project's other files, and the folders that its tools write.
    r"src|tests?|test_scale|conftest|example|build|dist|setup"
    # What TensorFlow, pytest and pip import or install.
    r"|tensorflow(_(cpu|gpu|core|macos|estimator))?|tensorboard|(tf_)?keras|numpy|scipy|absl(_py)?|google|protobuf"
    r"|grpc(io)?|h5py|ml_dtypes|opt_einsum|flatbuffers|gast|astunparse|termcolor|wrapt|six|rich|optree|namex|markdown"
    r"|requests|urllib3|certifi|idna|werkzeug|jax|pandas|typing_extensions"
    r"|py|pytest|pluggy|iniconfig|pygments|packaging|pip|setuptools|wheel|tffarm"
)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The new project's folder. The package is named after it.")] = Path(),
    tensorflow: Annotated[
        list[str] | None,
        typer.Option(metavar="VERSION", help=f"One or several. Default: the installed one, or {_DEFAULT_TENSORFLOW}."),
    ] = None,
    cuda: Annotated[
        list[str] | None, typer.Option(metavar="VERSION", help="auto, a version such as 12.4, or cpu. One or several.")
    ] = None,
) -> None:
    """Write a package to start from: an op, its gradient and a test. With --cuda it has a GPU kernel too."""
    axes = option_axes(tensorflow=tensorflow, cuda=cuda)
    axes = {"tensorflow": axes.get("tensorflow") or [_installed_tensorflow()]} | axes
    for release in axes["tensorflow"]:
        if not re.match(r"v?\d+\.\d+", release):
            raise InvalidInputError(f"--tensorflow takes a version such as 2.19 or 2.19.1, not {release!r}.")
    for toolkit in axes.get("cuda", []):
        if not re.fullmatch(r"auto|cpu|\d+(\.\d+){0,2}", toolkit):
            raise InvalidInputError(f"--cuda takes auto, cpu or a version such as 12.4, not {toolkit!r}.")
    files = _project_files(_package_name(folder.resolve().name), axes)
    _write(folder, files)

    one_target = "".join(f" --{name} {values[0]}" for name, values in axes.items() if len(values) > 1)
    steps = {
        f"tffarm build{one_target}": "builds the library, and runs the tests",
        "python example.py": f"with TensorFlow {axes['tensorflow'][0]}",
        "tffarm build --wheel": "a tested wheel for each target of tffarm.toml",
    }
    width = max(map(len, steps))
    lines = (f"{step:{width}}  # {comment}" for step, comment in steps.items())
    print(f"Wrote {', '.join(files)}. Next:", f"cd {shlex.quote(str(folder))}", *lines, sep="\n  ")


def _package_name(folder: str) -> str:
    """Return a name that Python can import and pip can install, and that hides no module which the project needs."""
    ascii_name = unicodedata.normalize("NFKD", folder).encode("ascii", "ignore").decode()
    name = "_".join(re.findall(r"[a-z0-9]+", ascii_name.lower()[:_MAX_NAME_LENGTH])) or "my_op"
    if name[0].isdigit():
        return f"op_{name}"
    is_taken = keyword.iskeyword(name) or name in sys.stdlib_module_names or _TAKEN_NAMES.fullmatch(name)
    return f"{name}_op" if is_taken else name


def _project_files(package: str, axes: Mapping[str, list[str]]) -> dict[str, str]:
    """Return the text of each file, by its path."""
    # TensorFlow derives the function's name from the op's, and these words survive that. With the suffix, the name
    # never clashes with a built-in op's.
    function = "_".join([*(re.findall(r"[a-z]{2,}", package) or ["my"]), "scale"])
    op = function.title().replace("_", "")
    names = {"my_op_scale": function, "my_op": package, "MyOpScale": op, '"Scale"': f'"{op}"', "// Scale": f"// {op}"}
    names[f'tensorflow = "{_DEFAULT_TENSORFLOW}"'] = "\n".join(
        f"{name} = {json.dumps(values if len(values) > 1 else values[0])}" for name, values in axes.items()
    )

    def renamed(text: str) -> str:
        return re.sub("|".join(map(re.escape, names)), lambda found: names[found[0]], text)

    has_gpu = any(toolkit != "cpu" for toolkit in axes.get("cuda", []))
    paths = [*_FILES, _GPU_KERNEL] if has_gpu else _FILES
    # The starter's .gitignore has no dot, or it would apply to the starter itself.
    return {renamed(path): renamed((_STARTER / path.removeprefix(".")).read_text("utf-8")) for path in paths}


def _write(folder: Path, files: Mapping[str, str]) -> None:
    """Write the files, or none if one is in the way. A .gitignore that exists, as in a new clone, is added to."""
    for name in sorted(files.keys() - {".gitignore"}):
        path = folder / name
        is_parent_a_file = path.parent != folder and os.path.lexists(path.parent) and not path.parent.is_dir()
        if is_parent_a_file or os.path.lexists(path):
            obstacle = path.parent if is_parent_a_file else path
            raise InvalidInputError(f"{obstacle} exists already, so nothing was written. Name a new folder.")
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("a", encoding="utf-8") as file:
                file.write(f"\n{text}" if file.tell() else text)
    except OSError as error:
        raise InvalidInputError(f"Cannot write in {folder}: {error.strerror}.") from error


def _installed_tensorflow() -> str:
    for distribution in ("tensorflow", "tensorflow-cpu", "tensorflow-macos"):
        try:
            return version(distribution)
        except PackageNotFoundError:
            continue
    return _DEFAULT_TENSORFLOW
