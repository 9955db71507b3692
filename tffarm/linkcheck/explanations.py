"""Turns the text of an error or a log into findings, using the patterns in tables/messages.toml."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Literal

from tffarm.linkcheck import names, tables
from tffarm.linkcheck.report import Finding, Severity
from tffarm.linkcheck.tables import third_parties
from tffarm.linkcheck.tables.cuda import toolkits_for, toolkits_with
from tffarm.linkcheck.tables.libraries import known_library, library_defining
from tffarm.linkcheck.tables.systems import linux_systems, runtime_version

MAX_LINE = 4000
LINES_AT_EACH_END = 2000  # distinct lines that look like errors
MAX_SUBJECTS = 200  # for one finding
MAX_FINDINGS = 100
COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
QUOTES = str.maketrans("\u2018\u2019`\ufeff", "''' ")
# Most of a log is progress. Only lines with one of these words are tried against the table.
ERROR_WORDS = re.compile(
    r"error|not |n't|undefined|cannot|unable|unsupported|referenced|invalid|wrong|incompatible|no |fail|killed|"
    r"exhausted|insufficient|please|recompile|requires|newer|unknown|building for|undeclared|too old|macro|virtual"
)
THIRD_PARTIES = {
    "symbol": third_parties.with_symbol,
    "header": third_parties.with_header,
    "link": third_parties.with_link_name,
}

Groups = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Message:
    """A row of tables/messages.toml. That file's header describes the fields."""

    pattern: str
    code: str
    message: str
    fix: str
    about: str = ""
    owner: Literal["tensorflow", "third party"] | None = None
    since: str = "0"
    before: str = "999"
    severity: Severity = "error"


def explain(text: str, *, tensorflow: str | None = None) -> list[Finding]:
    """Return a finding for each known error in `text`, in order of appearance.

    Give the version of `tensorflow` if it is known: causes that cannot apply to that release are then left out.
    """
    matches: dict[tuple[Message, str], dict[str, Groups]] = {}
    lines = _error_lines(text)
    for line in dict.fromkeys([*islice(lines, LINES_AT_EACH_END), *deque(lines, LINES_AT_EACH_END)]):
        cleaned = re.sub(" +", " ", COLOUR.sub("", line).translate(QUOTES)).strip()
        if found := _recognise(cleaned, tensorflow):
            message, groups = found
            # Matches are merged into one finding only if they differ in nothing but their subject.
            others = {name: value for name, value in groups.items() if name not in ("subject", "symbol", "capability")}
            subjects = matches.setdefault((message, str(others)), {})
            if len(subjects) < MAX_SUBJECTS:
                subjects.setdefault(groups["subject"], groups)
    return [_finding(message, [*subjects.values()]) for (message, _), subjects in islice(matches.items(), MAX_FINDINGS)]


def _error_lines(text: str) -> Iterator[str]:
    seen: set[int] = set()
    for match in re.finditer(r"[^\r\n]{8,}", text):
        # A long line is usually a command or a list of paths, with the error at its end.
        line = match[0] if len(match[0]) <= MAX_LINE else f"{match[0][: MAX_LINE // 2]} {match[0][-MAX_LINE // 2 :]}"
        if hash(line) not in seen and ERROR_WORDS.search(line.lower()):
            seen.add(hash(line))
            yield line.encode(errors="replace").decode()


@cache
def _messages() -> list[tuple[list[re.Pattern[str]], list[Message]]]:
    table = tables.load("messages")
    by_pattern: dict[str, list[Message]] = {}
    for row in table["message"]:
        by_pattern.setdefault(row["pattern"], []).append(Message(**row))
    return [([*map(re.compile, table["spellings"].get(name, [name]))], rows) for name, rows in by_pattern.items()]


def _recognise(line: str, tensorflow: str | None) -> tuple[Message, Groups] | None:
    for spellings, messages in _messages():
        if match := next(filter(None, (spelling.search(line) for spelling in spellings)), None):
            groups = _groups(messages[0].pattern, match)
            for message in messages:
                if about := re.search(message.about, groups["subject"]):
                    fields = groups | about.groupdict("")
                    if _applies(message, fields, tensorflow):
                        return message, fields
    return None


def _groups(pattern: str, match: re.Match[str]) -> Groups:
    groups = {"subject": "", **match.groupdict("")}
    if pattern == "symbol":
        groups["symbol"] = symbol = groups["subject"].strip()
        groups["subject"] = names.demangle(symbol[1:] if symbol.startswith("__Z") else symbol)
        known = library_defining(symbol)
        groups["link_hint"] = f"{known.link} likely has it. " if known else ""
    if pattern in THIRD_PARTIES:
        library = THIRD_PARTIES[pattern](groups["subject"].removeprefix("_"))
        if library:
            groups |= {"third_party": library.name, "how_to_get": library.how_to_get}
    return groups


def _applies(message: Message, groups: Groups, tensorflow: str | None) -> bool:
    if message.owner == "third party":
        return "third_party" in groups
    if message.owner == "tensorflow" and not names.demangled_in_tensorflow_namespace(groups["subject"]):
        return False
    if tensorflow is None:
        return True
    release = tables.numbers(tensorflow)[:2]
    if "abseil" in groups:
        minors = re.findall(r"\d+\.\d+", tables.load("tensorflow")["abseil"].get(groups["abseil"], ""))
        return bool(minors) and not tables.numbers(minors[0]) <= release <= tables.numbers(minors[-1])
    return tables.numbers(message.since) <= release < tables.numbers(message.before)


def _finding(message: Message, matches: Sequence[Groups]) -> Finding:
    fields = _derived_fields(matches) | matches[0]
    return Finding(
        code=message.code,
        severity=message.severity,
        message=message.message.format_map(fields).strip(),
        fix=message.fix.format_map(fields),
        symbols=[groups["symbol"] for groups in matches if "symbol" in groups],
    )


def _derived_fields(matches: Sequence[Mapping[str, str]]) -> Groups:
    subjects = [groups["subject"] for groups in matches]
    subject, shown = subjects[0], subjects[:8]
    more = f" and {len(subjects) - len(shown)} more" if subjects[8:] else ""
    releases = tables.load("tensorflow")["abseil"].get(matches[0].get("abseil"))
    toolkits = (toolkits_for(int(groups.get("capability", 0))) for groups in matches[:8])
    return {
        "subjects": ", ".join(shown) + more,
        "libraries": ", ".join(map(_with_origin, shown)) + more,
        "symbols": f"`{subject}`" + (f" (one of {len(subjects)} such symbols)" if subjects[1:] else ""),
        "abseil_releases": f"TensorFlow {releases}" if releases else "no TensorFlow release that is known here",
        "capability_toolkits": " ".join(dict.fromkeys(filter(None, toolkits))),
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
