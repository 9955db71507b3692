"""What the text of one source file or header says, read without a preprocessor."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

from tffarm_worker.discovery.definitions import LITERAL, QualifiedName, definitions_in, statements

_LITERAL = re.compile(LITERAL)
_LITERAL_OR_COMMENT = re.compile(rf"(?P<literal>{LITERAL})|//.*|/\*(?s:.*?)(?:\*/|\Z)")
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)(.*)$", re.MULTILINE)
_HEADER_NAME = re.compile(r'\s*(?:"([^"]+)"|<([^>]+)>)')
_WORD = re.compile(r"\b(?!\d)\w+")
_REGISTRATION = re.compile(
    r"\b(?:REGISTER\w*|TF_Register(?:OpDefinition|KernelBuilder)\w*|(?:TF|SE)_Init(?:Kernel|Plugin|Graph|Profiler))\b"
)
_OP = re.compile(r'\bREGISTER_OP\s*\(\s*"([^"\n]+)"\s*\)')
_KERNEL = re.compile(r'\bName\s*\(\s*"([^"\n]+)"\s*\)')
_MAIN = re.compile(r"\b(?:int|void|auto)\s+main\s*\([^(){};]*\)[^(){};]*\{")
_TESTED_MACRO = re.compile(r"(! ?)?\b(?:defined\b ?\(? ?)?(\w+)")
_MOST_CONDITIONS = 20
_REGISTRATION_MACRO = re.compile(r"\b(?=[A-Z\d_]*REGIST)[A-Z\d_]++ ?\(")
# Unlike a function's prototype, a variable is assigned, or has literals for its arguments, or has none.
_VARIABLE = re.compile(r'(?!(typedef|using|extern|class|struct|union|enum|template)\b)[^(=]*+(=|\( ?(["&\d[]|new\b)|$)')
_OF_A_REGISTRARS_TYPE = re.compile(r"[^(]*?Regist(rar|erer)[ <]")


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
    registration_blockers: set[str] = field(default_factory=set)
    """The macros that must not be."""
    has_main: bool = False
    """Whether it defines `main`, under no condition."""
    has_static_registrar: bool = False
    """Whether something at file scope seems to add itself to a registry."""
    has_openmp_pragma: bool = False


def read_facts(content: bytes) -> SourceFacts:
    facts, pieces = SourceFacts(), []
    for code, directive, rest, block in _live_parts(content):
        pieces.append(code)
        without_literals = _LITERAL.sub(" ", code)
        facts.words.update(_WORD.findall(without_literals))
        facts.has_main |= not block.is_conditional and bool(_MAIN.search(without_literals))
        _read_directive(facts, directive, rest, block)
        text = f"{code}\n{rest}" if directive == "define" else code
        facts.ops.update(_OP.findall(text))
        facts.kernels.update(_KERNEL.findall(text))
        if _REGISTRATION.search(text):
            facts.registration_guards.update(macro for macro, is_defined in block.conditions if is_defined)
            facts.registration_blockers.update(macro for macro, is_defined in block.conditions if not is_defined)
    if mentions_a_registry(facts):
        facts.has_static_registrar = any(_is_a_registrar(one.head) for one in statements("".join(pieces)))
    return facts


def read_definitions(content: bytes) -> dict[QualifiedName, set[int]]:
    return definitions_in("".join(code for code, *_ in _live_parts(content)))


def mentions_a_registry(facts: SourceFacts) -> bool:
    # `register` by itself is a keyword of C.
    return any("regist" in word.lower() and word != "register" for word in (*facts.words, *facts.macros))


def is_registration(word: str) -> bool:
    """Return whether a word is spelled as TensorFlow's macros and functions that register something are."""
    return bool(_REGISTRATION.fullmatch(word))


@dataclass(frozen=True)
class _Block:
    """An open `#if` block, with all that holds inside it, so that a deep nest costs nothing more."""

    is_dead: bool = False
    is_conditional: bool = False
    conditions: tuple[tuple[str, bool], ...] = ()
    """The macros that its conditions test, the innermost first, and whether each must be defined."""
    otherwise: tuple[tuple[str, bool], ...] = ()
    """What its own condition means for the branches after it."""

    def inner(self, directive: str, rest: str, earlier: tuple[tuple[str, bool], ...] = ()) -> "_Block":
        """Return the block that a directive opens in this one. `earlier` is what the branches before it leave."""
        rest = " ".join(rest.split())
        tested = [] if re.search(r"! ?\(", rest) else _TESTED_MACRO.findall(rest)
        own = [(macro, not negation and directive != "ifndef") for negation, macro in tested]
        return _Block(
            is_dead=self.is_dead or rest.strip("()") in ("0", "false"),
            # #ifndef is usually an include guard, and otherwise holds by default too.
            is_conditional=self.is_conditional or directive != "ifndef",
            conditions=(*own, *earlier, *self.conditions)[:_MOST_CONDITIONS],
            otherwise=(*((macro, not is_defined) for macro, is_defined in own), *earlier)[:_MOST_CONDITIONS],
        )


def _live_parts(content: bytes) -> Iterator[tuple[str, str, str, _Block]]:
    """Yield each stretch of code outside `#if 0`, with the directive that ends it, the rest of that, and its block."""
    text = _without_comments(content)
    blocks, position = [_Block()], 0
    for match in _DIRECTIVE.finditer(f"{text}\n#"):
        directive, rest = match.groups()
        if not blocks[-1].is_dead:
            yield text[position : match.start()], directive, rest, blocks[-1]
        position = match.end()
        closed = blocks.pop() if directive in ("elif", "else", "endif") and len(blocks) > 1 else _Block()
        if directive in ("if", "ifdef", "ifndef", "elif", "else"):
            blocks.append(blocks[-1].inner(directive, rest, closed.otherwise))


def _is_a_registrar(head: str) -> bool:
    is_variable = re.search(r"[Rr]egist(?!er )|REGIST", head) and _VARIABLE.match(head)
    return bool(is_variable or _OF_A_REGISTRARS_TYPE.match(head) or _REGISTRATION_MACRO.search(head))


def _read_directive(facts: SourceFacts, directive: str, rest: str, block: _Block) -> None:
    words = _WORD.findall(rest)
    if directive == "include" and (header := _HEADER_NAME.match(rest)):
        name = unicodedata.normalize("NFC", header[1] or header[2])
        facts.includes.append(Include(name, is_quoted=bool(header[1]), is_conditional=block.is_conditional))
    elif directive == "define" and words:
        facts.macros.setdefault(words[0], set()).update(words[1:])
    elif directive == "pragma" and words[:1] == ["omp"]:
        facts.has_openmp_pragma = True


def _without_comments(content: bytes) -> str:
    text = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", "replace")).replace("\\\n", "")
    # A raw string is put on one line, or a line of it could pass for a directive.
    return _LITERAL_OR_COMMENT.sub(lambda match: (match["literal"] or " ").replace("\n", " "), text)
