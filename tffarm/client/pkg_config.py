"""Reading an installed archive's flags from its .pc files, without needing pkg-config."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from string import Template

from tffarm.errors import InvalidInputError


@dataclass(frozen=True)
class Flags:
    compile: list[str]
    link: list[str]


def read_flags(prefix: Path, library: str) -> Flags:
    folder = prefix / "lib/pkgconfig"
    try:
        text = (folder / f"{library}.pc").read_text("utf-8")
    except OSError as error:
        others = ", ".join(sorted(path.stem for path in folder.glob("tensorflow*.pc")))
        raise InvalidInputError(
            f"{prefix} has no {library}. "
            + (f"It has {others}: see --library." if others else "`tffarm get --prefix DIR` installs it.")
        ) from error
    variables = {"pcfiledir": str(folder.resolve())}
    for name, value in re.findall(r"^(\w+)=(.*)", text, re.MULTILINE):
        variables[name] = os.path.normpath(Template(value).safe_substitute(variables))
    fields = dict(re.findall(r"^(\w+): (.*)", text, re.MULTILINE))

    def words(field: str) -> list[str]:
        return [Template(word).safe_substitute(variables) for word in fields.get(field, "").split()]

    return Flags(words("Cflags"), words("Libs"))
