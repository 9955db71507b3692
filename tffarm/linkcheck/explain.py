"""Findings from the text of an error or a log. What is known is in tables/messages.toml."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from tffarm.linkcheck import tables
from tffarm.linkcheck.names import demangle
from tffarm.linkcheck.report import Finding, Severity
from tffarm.linkcheck.tables.cuda import toolkits_for, toolkits_with
from tffarm.linkcheck.tables.libraries import known_library, library_defining
from tffarm.linkcheck.tables.systems import linux_systems, runtime_version

MAX_LINE = 4000
MAX_LINES = 5000  # distinct lines that look like errors
MAX_SUBJECTS = 200  # for one finding
COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
QUOTES = str.maketrans("\u2018\u2019`\ufeff", "''' ")
# Most of a log is progress. Only lines with one of these words are tried against the table.
SUSPICIOUS = re.compile(
    r"error|not |n't|undefined|cannot|unable|unsupported|referenced|invalid|wrong|incompatible|no |fail|killed|"
    r"exhausted|insufficient|please|recompile|requires|newer|unknown|building for|undeclared|too old"
)

Groups = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Message:
    pattern: str
    code: str
    message: str
    fix: str
    about: str = ""
    severity: Severity = "error"


def explain(text: str) -> list[Finding]:
    """The causes that `text` shows, in its order. None if nothing in it is known."""
    matches: dict[Message, dict[str, Groups]] = {}
    for line in _suspicious_lines(text):
        if found := _recognise(line):
            message, groups = found
            subjects = matches.setdefault(message, {})
            if len(subjects) < MAX_SUBJECTS:
                subjects.setdefault(groups["subject"], groups)
    return [_finding(message, list(subjects.values())) for message, subjects in matches.items()]


def _suspicious_lines(text: str) -> Iterator[str]:
    seen: set[str] = set()
    for line in text.splitlines():
        # A long line is usually a command or a list of paths, with the error at its end.
        line = line if len(line) <= MAX_LINE else f"{line[: MAX_LINE // 2]} {line[-MAX_LINE // 2 :]}"
        if SUSPICIOUS.search(line.lower()) and line not in seen:
            seen.add(line)
            yield COLOUR.sub("", line).translate(QUOTES).strip()
            if len(seen) == MAX_LINES:
                return


@cache
def _messages() -> dict[str, list[Message]]:
    by_pattern: dict[str, list[Message]] = {}
    for row in tables.load("messages")["message"]:
        by_pattern.setdefault(row["pattern"], []).append(Message(**row))
    return by_pattern


def _recognise(line: str) -> tuple[Message, Groups] | None:
    for pattern, messages in _messages().items():
        spellings = tables.load("messages")["spellings"].get(pattern, [pattern])
        if match := next(filter(None, (re.search(spelling, line) for spelling in spellings)), None):
            groups = {"subject": "", **match.groupdict("")}
            if pattern == "symbol":
                groups["symbol"] = symbol = groups["subject"].strip()
                groups["subject"] = demangle(symbol[1:] if symbol.startswith("__Z") else symbol)
            for message in messages:
                if about := re.search(message.about, groups["subject"]):
                    return message, groups | about.groupdict("")
    return None


def _finding(message: Message, matches: Sequence[Groups]) -> Finding:
    fields = _look_ups(matches[0], [groups["subject"] for groups in matches]) | matches[0]
    return Finding(
        code=message.code,
        severity=message.severity,
        message=message.message.format_map(fields).strip(),
        fix=message.fix.format_map(fields),
        symbols=[groups["symbol"] for groups in matches if "symbol" in groups],
    )


def _look_ups(first: Mapping[str, str], subjects: Sequence[str]) -> Groups:
    subject, shown = subjects[0], subjects[:8]
    more = f" and {len(subjects) - len(shown)} more" if subjects[8:] else ""
    releases = tables.load("tensorflow")["abseil"].get(first.get("abseil"))
    library = library_defining(subject) if "symbol" in first else None
    return {
        "subjects": ", ".join(shown) + more,
        "libraries": ", ".join(map(_with_origin, shown)) + more,
        "symbols": f"`{subject}`" + (f" (one of {len(subjects)} such symbols)" if subjects[1:] else ""),
        "abseil_releases": f"TensorFlow {releases}" if releases else "no TensorFlow release that is known here",
        "capability_toolkits": toolkits_for(int(first.get("capability", 0))) or "",
        "link_hint": f"{library.link} likely has it. " if library else "",
        "systems": _systems_with(subjects),
    }


def _with_origin(name: str) -> str:
    known = known_library(name)
    origin = "the NVIDIA driver" if known and known.driver else toolkits_with(name)
    return f"{name} ({origin})" if origin else name


def _systems_with(symbol_versions: Sequence[str]) -> str:
    versions = [version for version in map(runtime_version, symbol_versions) if version]
    oldest: dict[str, str] = {}
    for system in linux_systems() if versions else ():
        if all(system.has(*version) for version in versions):
            oldest.setdefault(system.name.partition("-")[0], system.name)
    return f"The first systems that will do are {', '.join(oldest.values())}." if oldest else ""
