"""What a precompiled header holds and what could alter it, as the preprocessor itself reports."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

from tffarm_worker.context.shell import Shell

_FILE = "vocabulary.json"


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """The headers and macros that a precompiled header depends on. Headers are named as an #include spells them."""

    held: frozenset[str]
    """The headers whose inclusion adds nothing to it."""
    included: frozenset[str]
    """Every header that was looked up to be read."""
    probed: frozenset[str]
    """The headers that `__has_include` asks about."""
    defined: frozenset[str]
    """Every macro that was defined on the way, the compiler's own among them."""
    mentioned: frozenset[str]
    """Every name in the headers' text, and in what that expands to."""
    top_names: frozenset[str]
    """The files and folders at the top of the farm's include folders."""

    def write(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(asdict(self), default=sorted))


def read_vocabulary(folder: Path) -> Vocabulary | None:
    """Return the vocabulary of the precompiled header in `folder`, or None if that was not or could not be made."""
    try:
        # The time is also how an evicted header is noticed.
        return _parse(folder / _FILE, (folder / _FILE).stat().st_mtime_ns)
    except FileNotFoundError:
        return None


def learn_vocabulary(shell: Shell, commands: Sequence[Sequence[str]], source: str, tensorflow: Path) -> Vocabulary:
    """Preprocess `source` with each command: one for each of the compiler's passes."""

    def output_of(script: str, *arguments: str, stdin: str = "") -> str:
        output = bytearray()
        shell.run(["bash", "-c", script, "bash", *arguments], stdin=[stdin.encode()], stdout=output.extend)
        return output.decode(errors="replace")

    passes = [output_of('"$@" -E -dD -dI -v - 2> log', *command, stdin=source) for command in commands]
    expanded = "".join(passes)
    paths = set(re.findall(r'(?m)^# \d+ "(/.*)"', expanded))
    text = output_of('mapfile -t; cat "${MAPFILE[@]}"', stdin="\n".join(paths))
    search_path = output_of("cat log").partition("search starts here:")[2].partition("End of search list.")[0]

    def held_by(output: str) -> set[str]:
        # A name in quotes may be relative to the header that has it.
        quoted = {name for name in re.findall(r'(?m)^#include "(.+?)"', output) if (tensorflow / name).is_file()}
        return quoted.union(re.findall(r"(?m)^#include <(.+?)>", output))

    return Vocabulary(
        held=frozenset(set.intersection(*map(held_by, passes))),
        included=frozenset(re.findall(r'(?m)^#include\w* ["<](.+?)[">]', expanded)),
        probed=frozenset(re.findall(r'(?i)has_include\w*\s*\(\s*["<](.+?)[">]', text)),
        defined=frozenset(re.findall(r"(?m)^#define (\w+)", expanded)),
        mentioned=frozenset(re.findall(r"\w+", text + expanded)),
        top_names=frozenset(output_of('ls -A "$@"', *re.findall(r"(?m)^ (/.*)", search_path)).splitlines()),
    )


@lru_cache(8)
def _parse(file: Path, written_at: int) -> Vocabulary:
    return Vocabulary(**{kind: frozenset(words) for kind, words in json.loads(file.read_bytes()).items()})
