"""Telling which lines of a file the preprocessor keeps, as far as what the farm knows of the target decides that."""

import ast
import operator
import re
from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

_DIRECTIVE = re.compile(r"(?m)^[ \t]*+#[ \t]*+(ifdef|ifndef|if|elif|else|endif)\b((?:\\\r?\n|.)*+)")
_GUARD_BODY = re.compile(r"\s*+#[ \t]*+define[ \t]++(\w+)")
_MAX_CONDITION = 400
_OPERATORS: dict[type, Callable[[Any, Any], int]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


@dataclass(frozen=True)
class Facts:
    """What is known of a build before it compiles. In this module, None stands for an outcome that is not."""

    macros: Mapping[str, int | None]
    """The value of each known macro, or None if it is known to be undefined."""
    has_header: Callable[[str], bool]
    """Whether the release has a header. One that it lacks may still be found elsewhere."""

    def holds(self, condition: str) -> bool | None:
        def defined(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            return str(int(self.macros[name] is not None)) if name in self.macros else "unknown"

        def found(match: re.Match[str]) -> str:
            return "1" if self.has_header(match[1]) else "unknown"

        if len(condition) > _MAX_CONDITION:
            return None
        text = re.sub(r"\bdefined\b\s*(?:\(\s*(\w+)\s*\)|(\w+))", defined, condition)
        text = re.sub(r'__has_include\s*\(\s*["<](.*?)[">]\s*\)', found, text)
        # Python's `~` binds as tightly as C's `!`, which its `not` does not.
        text = re.sub(r"!(?!=)", "~", text).replace("&&", " and ").replace("||", " or ")
        text = " ".join(re.sub(r"(?<=\d)[uUlL]+\b|\\", " ", text).split())
        try:
            value = (
                None if re.search(r"""['"]|\b\d+[^\d\W]""", text) else self._value(ast.parse(text, mode="eval").body)
            )
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
        return None if value is None else bool(value)

    def _value(self, node: ast.expr) -> int | None:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name) if name in self.macros:
                return self.macros[name] or 0
            case ast.UnaryOp(op=ast.Invert(), operand=operand):
                return _not(self._value(operand))
            case ast.BoolOp(op=ast.And(), values=values):
                return _all(*map(self._value, values))
            case ast.BoolOp(op=ast.Or(), values=values):
                return _not(_all(*(_not(self._value(value)) for value in values)))
            case ast.BinOp(left=left, op=op, right=right) | ast.Compare(left=left, ops=[op], comparators=[right]):
                operands = self._value(left), self._value(right)
                return None if None in operands or type(op) not in _OPERATORS else _OPERATORS[type(op)](*operands)
        return None


class Branches:
    """The conditional branches of one file, whose comments are blanked."""

    def __init__(self, code: str, facts: Facts) -> None:
        self._starts = [0]
        self._kept: list[bool | None] = [True]
        # For each open #if: whether the lines around it are kept, and whether none of its branches has been taken.
        stack: list[tuple[bool | None, bool | None]] = []
        for match in _DIRECTIVE.finditer(code):
            directive, rest = match[1], match[2].strip()
            if not (stack or directive.startswith("if")):
                continue
            outer, is_open = (self._kept[-1], True) if directive.startswith("if") else stack.pop()
            if directive == "endif":
                kept = outer
            else:
                guard = _GUARD_BODY.match(code, match.end())
                is_guard = directive == "ifndef" and guard is not None and guard[1] == rest
                condition = {"ifdef": f"defined {rest}", "ifndef": f"!defined {rest}", "else": "1"}.get(directive, rest)
                holds = is_guard or facts.holds(condition)
                stack.append((outer, _all(is_open, _not(holds))))
                kept = _all(outer, is_open, holds)
            self._starts.append(match.end())
            self._kept.append(kept)

    def keeps(self, position: int) -> bool | None:
        """Return whether the code at this offset is compiled."""
        return self._kept[bisect_right(self._starts, position) - 1]


def _not(value: int | None) -> bool | None:
    return None if value is None else not value


def _all(*values: int | None) -> bool | None:
    if 0 in values:
        return False
    return None if None in values else True
