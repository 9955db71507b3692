"""What the text of one source file or header says, read without a preprocessor."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field

# A literal needs no closing quote here, so that the scan never goes back over a line.
_LITERAL_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?)|//[^\n]*|/\*.*?(?:\*/|\Z)""", re.S)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)(.*)$", re.MULTILINE)
_HEADER_NAME = re.compile(r'\s*(?:"([^"]+)"|<([^>]+)>)')
_WORD = re.compile(r"\w+")
_REGISTRATION = re.compile(
    r"\b(?:REGISTER\w*|TF_Register(?:OpDefinition|KernelBuilder)\w*|(?:TF|SE)_Init(?:Kernel|Plugin|Graph|Profiler))\b"
)
_OP = re.compile(r'\bREGISTER_OP\s*\(\s*"([^"\n]+)"\s*\)')
_KERNEL = re.compile(r'\bName\s*\(\s*"([^"\n]+)"\s*\)')
_MAIN = re.compile(r"\b(?:int|void|auto)\s+main\s*\([^(){};]*\)[^(){};]*\{")
_STATIC_REGISTRAR = re.compile(r"^(?:\w*?REGIST\w*+ ?\(|(?=[^\n{]*?(?i:regist))\w[^\n{]*[({=][^\n]*;)", re.MULTILINE)
_CLASS = re.compile(r"\b(?:class|struct)\s+(\w+)(?:\s+final)?\s*(?::[^(){};]{0,300})?\{")
_CLASS_CHARACTERS = 20_000


@dataclass(frozen=True)
class Include:
    name: str
    is_quoted: bool
    is_conditional: bool


@dataclass
class SourceFacts:
    """The facts about one file. Code that an `#if` may turn off counts, except where a field says otherwise."""

    includes: list[Include] = field(default_factory=list)
    macros: dict[str, set[str]] = field(default_factory=dict)
    """The words in the body of each macro that it defines."""
    words: set[str] = field(default_factory=set)
    """The identifiers of its code, outside comments and directives."""
    ops: set[str] = field(default_factory=set)
    kernels: set[str] = field(default_factory=set)
    """The ops that it registers kernels for, where it spells their names out."""
    registration_guards: set[str] = field(default_factory=set)
    """The macros that must be defined for some of its registrations to be compiled."""
    has_main: bool = False
    """Whether it defines `main`, under no condition."""
    has_static_registrar: bool = False
    """Whether something at file scope seems to add itself to a registry."""
    has_openmp_pragma: bool = False


def read_facts(content: bytes) -> SourceFacts:
    text = _without_comments(content)
    facts = SourceFacts(ops=set(_OP.findall(text)), kernels=set(_KERNEL.findall(text)))
    conditions, position = _Conditions(), 0
    for directive in _DIRECTIVE.finditer(f"{text}\n#"):
        if not conditions.is_dead:
            _read_code(facts, text[position : directive.start()], conditions)
            _read_directive(facts, directive[1], directive[2], conditions)
        conditions.follow(directive[1], directive[2])
        position = directive.end()
    return facts


def is_registration(word: str) -> bool:
    """Return whether a word is spelled as TensorFlow's macros and functions that register something are."""
    return bool(_REGISTRATION.fullmatch(word))


def class_bodies(content: bytes) -> dict[str, str]:
    """Return the text of the classes that a file defines, by name and without white space."""
    text, bodies = _without_comments(content), defaultdict[str, list[str]](list)
    for start in _CLASS.finditer(text):
        depth, end = 1, start.end() + _CLASS_CHARACTERS
        for brace in re.compile("[{}]").finditer(text, start.end(), end):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                end = brace.end()
                break
        bodies[start[1]] += text[start.start() : end].split()
    return {name: "".join(words) for name, words in bodies.items()}


class _Conditions:
    """The `#if` blocks that are open. Each is kept with all that holds inside it, so a deep nest costs nothing more."""

    def __init__(self) -> None:
        self._open = [_Block()]

    @property
    def is_dead(self) -> bool:
        return self._open[-1].is_dead

    @property
    def is_conditional(self) -> bool:
        return self._open[-1].is_conditional

    @property
    def required_macros(self) -> tuple[str, ...]:
        return self._open[-1].required_macros

    def follow(self, directive: str, rest: str) -> None:
        if directive in ("elif", "else", "endif") and len(self._open) > 1:
            self._open.pop()
        if directive == "ifndef":
            # That is usually an include guard, and otherwise holds by default too.
            self._open.append(self._open[-1])
        elif directive in ("if", "ifdef", "elif", "else"):
            required = () if "!" in rest else _WORD.findall(rest)
            is_dead = self.is_dead or rest.strip() == "0"
            self._open.append(_Block(is_dead, True, (*required, *self.required_macros)[:20]))


@dataclass(frozen=True)
class _Block:
    is_dead: bool = False
    is_conditional: bool = False
    required_macros: tuple[str, ...] = ()


def _read_code(facts: SourceFacts, code: str, conditions: _Conditions) -> None:
    facts.words.update(_WORD.findall(re.sub(r'"(?:\\.|[^"\\\n])*+"?', "", code)))
    facts.has_main |= not conditions.is_conditional and bool(_MAIN.search(code))
    facts.has_static_registrar |= bool(_STATIC_REGISTRAR.search(code))
    if _REGISTRATION.search(code):
        facts.registration_guards.update(conditions.required_macros)


def _read_directive(facts: SourceFacts, directive: str, rest: str, conditions: _Conditions) -> None:
    words = _WORD.findall(rest)
    if directive == "include" and (header := _HEADER_NAME.match(rest)):
        name = unicodedata.normalize("NFC", header[1] or header[2])
        facts.includes.append(Include(name, is_quoted=bool(header[1]), is_conditional=conditions.is_conditional))
    elif directive == "define" and words:
        facts.macros.setdefault(words[0], set()).update(words[1:])
    elif directive == "pragma" and words[:1] == ["omp"]:
        facts.has_openmp_pragma = True


def _without_comments(content: bytes) -> str:
    text = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", "replace")).replace("\\\n", "")
    return _LITERAL_OR_COMMENT.sub(lambda match: match[1] or " ", text)
