"""What C++ code declares and defines at namespace scope, read from its braces and without a parser."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

QualifiedName = tuple[str, ...]

# A literal needs no closing quote here, so that a scan never goes back over a line.
LITERAL = (
    r"""\b(?:u8|[uUL])?R"(?P<delimiter>[^\s()\\]{0,16})\((?s:.*?)(?:\)(?P=delimiter)"|\Z)"""
    r"""|"(?:\\.|[^"\\\n])*+"?|(?<!\d)'(?:\\.|[^'\\\n])*+'?"""
)

_TOKEN = re.compile(rf"{LITERAL}|[{{}};]")
_MAX_HEAD = 1000
_MAX_NAMESPACES = 20
_OPENS_A_SCOPE = re.compile(r'(?:\bnamespace\b([\w :]*)|\bextern ?"C(?:\+\+)?")$')
_CLASS = re.compile(r"\b(class|struct|union) ")
_ENDS_AS_A_FUNCTION = re.compile(r"\(\)( ?(const|noexcept))*$")
_BASES_OR_INITIALIZERS = re.compile(r"(?<!:):(?!:)")
_FUNCTION = re.compile(r"(?<![\w:~.])(?!__|noexcept\b|throw\b|decltype\b)([\w:~]++) ?\(\)")


@dataclass(frozen=True)
class Statement:
    namespaces: QualifiedName
    head: str
    """Its text up to the semicolon or the first brace, on one line."""
    body: str
    """Its braces with what is between them, if it has any."""


def statements(code: str) -> Iterator[Statement]:
    """Yield the statements at namespace scope. The code has no comments and no directives."""
    scopes: list[QualifiedName] = [()]
    start = body_start = depth = 0
    head = ""
    for token in _TOKEN.finditer(f"{code};"):
        mark = token[0]
        if mark not in ("{", "}", ";"):
            continue
        if depth:
            depth += {"{": 1, "}": -1}.get(mark, 0)
            if not depth:
                yield Statement(scopes[-1], head, code[body_start : token.end()])
        else:
            head = " ".join(code[start : token.start()].split())[-_MAX_HEAD:]
            if mark == ";":
                yield Statement(scopes[-1], head, "")
            elif mark == "}":
                # The branches of an #if may each close the same scope.
                del scopes[max(len(scopes) - 1, 1) :]
            elif scope := _OPENS_A_SCOPE.search(head):
                scopes.append((*scopes[-1], *re.findall(r"\w+", scope[1] or ""))[:_MAX_NAMESPACES])
            else:
                depth, body_start = 1, token.start()
        start = token.end()


def definitions_in(code: str) -> dict[QualifiedName, set[int]]:
    """Return the classes and functions that the code defines, with a hash of each overload or specialization."""
    found = defaultdict(set)
    for statement in statements(code):
        if statement.body and (name := _name_of(statement.head)):
            found[*statement.namespaces, *name].add(hash("".join(statement.body.split())))
    return dict(found)


def _name_of(head: str) -> QualifiedName:
    """Return the name that a definition's head gives. An operator goes by the name of its class."""
    head = _BASES_OR_INITIALIZERS.split(_without_arguments(head))[0].strip().removesuffix(" final")
    is_class = _CLASS.search(head) and not _ENDS_AS_A_FUNCTION.search(head)
    # A macro's call may stand before the name.
    names = head.split() if is_class else _FUNCTION.findall(head)
    return tuple(word for word in re.findall(r"\w+", names[-1]) if word != "operator") if names else ()


def _without_arguments(head: str) -> str:
    """Empty the parentheses, and remove the angle brackets with what they hold."""
    kept, parentheses, angles = [], 0, 0
    for piece in re.split("([()<>])", head):
        parentheses -= piece == ")" and parentheses > 0
        angles += piece == "<" and not parentheses
        if not (parentheses or angles):
            kept.append(piece)
        angles -= piece == ">" and angles > 0 and not parentheses
        parentheses += piece == "("
    return " ".join("".join(kept).split())
