"""Answers `python -c` lines that only ask TensorFlow for its flags, without the seconds that importing it takes.

A sandbox's Python runs this when it starts, so it needs only Python 3.6. The answers are what the same environment has
said before, in a sandbox that held nothing submitted.
"""

import os
import sys
from types import ModuleType, SimpleNamespace

QUESTION = r"tf\.(__version__|sysconfig\.get_(compile_flags|link_flags|include|lib)\(\))"
_ONLY_ASKS = (
    r"\s*(from __future__ import print_function\s*[;\n]\s*)?import tensorflow as tf"
    rf"""(\s*[;\n]\s*print\(({QUESTION}|\.join|end=|sep=|"[^"\\]*"|'[^'\\]*'|[][\d\s()*+,:-])+\))+[;\s]*"""
)


def only_asks(program: str) -> bool:
    """Return whether a program does nothing but print answers to such questions."""
    import re

    return bool(re.fullmatch(_ONLY_ASKS, program) and re.search(QUESTION, program))


def install(version: str, answers: "dict[str, object]") -> None:
    """Stand in for TensorFlow, if this process is such a line. `answers` has the result of each function."""
    with open("/proc/self/cmdline", "rb") as file:  # noqa: PTH123
        arguments = os.fsdecode(file.read()).split("\0")[1:-1]
    if len(arguments) != 2 or arguments[0] != "-c" or not only_asks(arguments[1]):
        return
    # Python would find these before the environment's TensorFlow.
    folders = [".", *os.environ.get("PYTHONPATH", "").split(":")]
    if any(os.path.lexists(f"{one or '.'}/tensorflow{end}") for one in folders for end in (".py", "/__init__.py")):
        return
    sysconfig = SimpleNamespace(**{name: (lambda answer=answer: answer) for name, answer in answers.items()})
    sys.modules["tensorflow"] = ModuleType("tensorflow")
    vars(sys.modules["tensorflow"]).update(__version__=version, sysconfig=sysconfig)
