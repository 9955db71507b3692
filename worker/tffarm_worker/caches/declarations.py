"""The names in a stretch of C++ whose meaning could change if more headers were read before it.

This does not parse C++. It errs towards naming too many, which only costs the use of a precompiled header.
"""

import re
from dataclasses import dataclass, field

_TOKEN = re.compile(r"""[A-Za-z_]\w*|\d[\w.']*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|::|->|\S""")
_KEYWORDS = """
    alignas alignof auto bool break case catch char class const const_cast constexpr continue decltype default delete
    do double dynamic_cast else enum explicit extern false final float for friend goto if inline int long mutable
    namespace new noexcept nullptr override private protected public register reinterpret_cast return short signed
    sizeof static static_assert static_cast struct switch template this throw true try typedef typename union unsigned
    using virtual void volatile while
"""
KEYWORDS = frozenset(_KEYWORDS.split())
_AFTER_A_DECLARED_NAME = frozenset("(;=[,{:})")
_TENSORFLOWS_NAMESPACES = ("tensorflow", "tsl", "absl", "Eigen")


class UnknowableError(Exception):
    """From here on, nothing can be said."""


@dataclass
class Declarations:
    words: set[str] = field(default_factory=set)
    """Every name. Any could be a macro of a header."""
    names: set[str] = field(default_factory=set)
    """Those that it declares for all to see, or calls. A header with one of them could clash or add an overload."""
    types: set[str] = field(default_factory=set)
    """What looks like the use of somebody else's type."""
    _scopes: list[str] = field(default_factory=list)
    _statement: list[str] = field(default_factory=list)
    _parameters: set[str] = field(default_factory=set)

    @property
    def is_between_declarations(self) -> bool:
        return not self._scopes and not self._statement

    def read(self, code: str) -> None:
        tokens = _TOKEN.findall(code)
        for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ";"], strict=False):
            is_global = all(scope == "namespace" for scope in self._scopes)
            opens_a_namespace = (before, token) == ("using", "namespace")
            if token == "_Pragma" or (is_global and (token == "operator" or opens_a_namespace)):
                raise UnknowableError
            if token.isidentifier() and token not in KEYWORDS:
                self._name(before, token, after, is_global)
            self._structure(before, token)

    def _name(self, before: str, name: str, after: str, is_global: bool) -> None:
        self.words.add(name)
        scope = self._scopes[-1] if self._scopes else "namespace"
        if before in (".", "->") or name == "operator" or (before == "namespace" and after != "="):
            return
        if scope == "template" and after in (",", ">", "="):
            self._parameters.add(name)
        elif (is_global and (after in _AFTER_A_DECLARED_NAME or before in ("struct", "class", "union", "enum"))) or (
            after == "(" and scope != "class"
        ):
            self.names.add(name)
        elif name not in self._parameters and (
            name in _TENSORFLOWS_NAMESPACES or (name[0].isupper() and after not in "(,;=)")
        ):
            self.types.add(name)

    def _structure(self, before: str, token: str) -> None:
        scope = self._scopes[-1] if self._scopes else ""
        if token == "(" or (token == "<" and (before == "template" or scope == "template")):
            self._scopes.append("template" if token == "<" else "parentheses")
        elif token == "{":
            self._scopes.append(self._kind_of_block())
        elif token in (")", "}") or (token == ">" and scope == "template"):
            if not self._scopes:
                raise UnknowableError
            self._scopes.pop()
        if token in ("{", "}", ";"):
            self._statement.clear()
        elif scope != "template":
            self._statement.append(token)

    def _kind_of_block(self) -> str:
        head = set(self._statement)
        if head & {"(", "="}:
            return "body"
        if head & {"struct", "class"}:
            return "class"
        # The members of a plain enum, and of a union without a name, belong to what is around it.
        return "namespace" if head & {"namespace", "extern", "enum", "union"} else "body"
