"""Reading and editing a MODULE.bazel. Its language has no branches or loads, and Python's parser accepts it."""

import ast
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass

MODULE_FILE = "MODULE.bazel"
MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Dependency:
    """A `bazel_dep`. A field is empty if the file computes it."""

    name: str
    version: str
    is_dev: bool = False
    is_minimum: bool = False
    """Whether it only raises the version of a module that another depends on, as `repo_name = None` does."""


class ModuleFile:
    """What a module's file says in plain calls. One that cannot be parsed says nothing, and Bazel reports why."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._statements = _parse(text)
        self._constants = {
            target.id: statement.value.value
            for statement in self._statements
            if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant)
            for target in statement.targets
            if isinstance(target, ast.Name)
        }

    @property
    def name(self) -> str:
        return next((self._argument(call, "name") for call in self._calls("module")), "")

    @property
    def dependencies(self) -> list[Dependency]:
        return [
            Dependency(
                name=self._argument(call, "name"),
                version=self._argument(call, "version"),
                is_dev=self._has(call, "dev_dependency", True),
                is_minimum=self._has(call, "repo_name", None),
            )
            for call in self._calls("bazel_dep")
        ]

    @property
    def overrides(self) -> dict[str, str]:
        """The modules that have a source of their own, each with its folder, or with nothing if it is a download."""
        calls = [*self._calls("archive_override", "git_override", "local_path_override", "multiple_version_override")]
        calls += [call for call in self._calls("single_version_override") if self._argument(call, "registry")]
        return {self._argument(call, "module_name"): self._argument(call, "path") for call in calls}

    @property
    def pinned(self) -> dict[str, str]:
        """The version of each module that has a `single_version_override`, which is empty if that only patches it."""
        calls = self._calls("single_version_override")
        return {self._argument(call, "module_name"): self._argument(call, "version") for call in calls}

    @property
    def includes(self) -> list[str]:
        labels = (self._text_of(call.args[0]) for call in self._calls("include") if call.args)
        return [label.replace(":", "/").lstrip("/") for label in labels]

    @property
    def words(self) -> set[str]:
        """Every string and keyword, among which are all the names that this file gives to repositories."""
        nodes = [node for statement in self._statements for node in ast.walk(statement)]
        strings = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
        return strings | {node.arg for node in nodes if isinstance(node, ast.keyword) and node.arg}

    def without(self, repositories: Collection[str]) -> str:
        """Return the text without what declares or imports these repositories. Other lines keep their numbers."""
        lines = self._text.split("\n")
        for statement in reversed(self._statements):
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
                replacement = self._call_without(statement.value, repositories)
                if replacement is not None:
                    first, end = statement.lineno - 1, statement.end_lineno or statement.lineno
                    before = lines[first].encode()[: statement.col_offset].decode()
                    after = lines[end - 1].encode()[statement.end_col_offset :].decode()
                    # Another statement may share the line, and `;` needs something before it.
                    line = before + (replacement or ("None" if after.lstrip().startswith(";") else "")) + after
                    lines[first:end] = [line, *("" for _ in range(end - first - 1))]
        return "\n".join(lines)

    def _call_without(self, call: ast.Call, repositories: Collection[str]) -> str | None:
        """Return what replaces a call, or None if it stays."""
        function = call.func.id if isinstance(call.func, ast.Name) else None
        if function == "use_repo":
            names = [name for name in call.args if self._text_of(name) not in repositories]
            aliases = [alias for alias in call.keywords if alias.arg not in repositories]
            is_same = (names, aliases) == (call.args, call.keywords)
            return None if is_same else ast.unparse(ast.Call(call.func, names, aliases))
        # An attribute is a tag of an extension, which may go on making a repository that nobody imports.
        if function == "module" or isinstance(call.func, ast.Attribute):
            return None
        is_named = any(self._argument(call, key) in repositories for key in ("name", "module_name", "repo_name"))
        return "" if is_named else None

    def _calls(self, *functions: str) -> Iterator[ast.Call]:
        for node in (node for statement in self._statements for node in ast.walk(statement)):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in functions:
                yield node

    def _argument(self, call: ast.Call, name: str) -> str:
        return next((self._text_of(keyword.value) for keyword in call.keywords if keyword.arg == name), "")

    def _has(self, call: ast.Call, name: str, constant: bool | None) -> bool:
        values = (keyword.value for keyword in call.keywords if keyword.arg == name)
        return any(isinstance(value, ast.Constant) and value.value is constant for value in values)

    def _text_of(self, node: ast.expr) -> str:
        value = node.value if isinstance(node, ast.Constant) else None
        if isinstance(node, ast.Name):
            value = self._constants.get(node.id)
        return value if isinstance(value, str) else ""


def _parse(text: str) -> list[ast.stmt]:
    if len(text) > MAX_BYTES:
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
