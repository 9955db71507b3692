"""Write the lock files from the image definitions beside them: `python images/pin.py [cpu | cuda-12.4 | ...]`."""

import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

from tffarm.settings import Settings
from tffarm.targets.conda import list_records, pins_of, solve_packages
from tffarm.targets.cuda import toolkits
from tffarm.targets.cuda_packages import solve_toolkit

HERE = Path(__file__).parent


def solve(
    specs: Sequence[str],
    glibc: str | None = None,
    subdir: str = "linux-64",
    dependencies: bool = True,
    without: Sequence[str] = (),
) -> tuple[str, ...]:
    """Return the pins of one set. `without` names dependencies of its first package that are left out."""
    channel = Settings().conda_channel
    if not without:
        return solve_packages(specs, subdir, channel, dependencies=dependencies, glibc=glibc)
    first = max(list_records(specs[0], subdir, channel))
    needed = [spec for spec in first.depends if spec.split()[0] not in without]
    return tuple(sorted([*pins_of([first]), *solve([*needed, *specs[1:]], glibc, subdir)]))


def pin(image: str) -> None:
    if (cuda := image.removeprefix("cuda-")) in toolkits():
        definition = HERE / "cuda.toml"
        sets = {name: solved.packages for name, solved in solve_toolkit(cuda, solve).items()}
    else:
        definition = HERE / f"{image}.toml"
        sets = {name: solve(**table) for name, table in tomllib.loads(definition.read_text("utf-8")).items()}
    lines = [f"# Written by pin.py from {definition.name}."]
    for name, pins in sets.items():
        key = f'"{name}"' if "." in name else name
        lines += ["", f"{key} = [", *(f'    "{pin}",' for pin in pins), "]"]
    (HERE / f"{image}.lock").write_text("\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    pinned = [f"cuda-{toolkit.version}" for toolkit in toolkits().values() if toolkit.pinned]
    defined = ["cpu", "extras", "protoc", "cuda-host", "bazel", "from-source", "command", "libtensorflow"]
    for image in sys.argv[1:] or [*defined, *pinned]:
        pin(image)
