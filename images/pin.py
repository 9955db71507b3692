"""Write the lock files from the image definitions beside them: `python images/pin.py [cpu | cuda-12.4 | ...]`."""

import sys
import tomllib
from pathlib import Path

from tffarm.errors import InvalidInputError
from tffarm.settings import Settings
from tffarm.targets.conda import solve_packages
from tffarm.targets.cuda import toolkits

HERE = Path(__file__).parent


def pin(image: str) -> None:
    cuda = image.removeprefix("cuda-") if image.removeprefix("cuda-") in toolkits() else None
    definition = HERE / f"{'cuda' if cuda else image}.toml"
    lines = [f"# Written by pin.py from {definition.name}."]
    for name, table in tomllib.loads(definition.read_text("utf-8")).items():
        try:
            pins = solve_packages(
                table["specs"] + ([f"cuda-version {cuda}.*"] if cuda else []),
                table.get("subdir", "linux-64"),
                Settings().conda_channel,
                dependencies=table.get("dependencies", True),
                glibc=table.get("glibc"),
            )
        except InvalidInputError as error:
            # Not every library was released for every toolkit. A request that links one is told so.
            if not cuda or name == "toolkit":
                raise
            print(f"{image} has no {name}: {str(error).splitlines()[0]}", file=sys.stderr)
            continue
        key = f'"{name}"' if "." in name else name
        lines += ["", f"{key} = [", *(f'    "{pin}",' for pin in pins), "]"]
    (HERE / f"{image}.lock").write_text("\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    packaged = [f"cuda-{toolkit.version}" for toolkit in toolkits().values() if toolkit.packaged]
    for image in sys.argv[1:] or ["cpu", "extras", "protoc", "cuda-host", "bazel", "command", *packaged]:
        pin(image)
