"""Remembering what `tf.sysconfig` says in a Python environment. Most Makefiles ask it twice in every build."""

import hashlib
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tffarm.farm.planning.command import CommandJob
from tffarm.model.kinds import KINDS
from tffarm.sources.file_names import is_code
from tffarm.sources.tree import SourceTree
from tffarm_worker.command import sysconfig_hook
from tffarm_worker.command.machine import Machine, open_machine
from tffarm_worker.context.build import BuildContext
from tffarm_worker.toolchain.wheels import site_packages

_FILE = "answers.json"
_HOOK = "_tffarm_sysconfig"
_ENVIRONMENT = "{environment}"
_MAX_SCRIPT_BYTES = 1 << 20
_ASK = """import json, tensorflow as tf
names = ("get_compile_flags", "get_link_flags", "get_include", "get_lib")
print(json.dumps({"version": tf.__version__, "functions": {name: getattr(tf.sysconfig, name)() for name in names}}))"""


class _Answers(BaseModel):
    version: str
    functions: dict[str, str | list[str]]


def answer_sysconfig(context: BuildContext, machine: Machine, job: CommandJob, tree: SourceTree) -> None:
    """Have the machine's Python answer from memory, or else learn the answers for later builds that would ask."""
    folder = context.tools.folder.find(_entry(job))
    if folder is None:
        scripts = (tree.read(path, _MAX_SCRIPT_BYTES) for path in tree.files() if not is_code(path))
        if "tf.sysconfig" in job.command or any(b"tf.sysconfig" in text for text in scripts):
            context.later(partial(_learn, job=job))
        return
    with suppress(FileNotFoundError):
        text = (folder / _FILE).read_text("utf-8").replace(_ENVIRONMENT, str(machine.python_bin.parent))
        answers = _Answers.model_validate_json(text)
        start = f"import {_HOOK}; {_HOOK}.install({answers.version!a}, {answers.functions!a})\n"
        site = machine.python_bin.parent / site_packages(machine.python.version)
        machine.shell.copy_into({f"{_HOOK}.py": Path(sysconfig_hook.__file__), f"{_HOOK}.pth": start}, str(site))


def _learn(context: BuildContext, job: CommandJob) -> None:
    def make(folder: Path) -> None:
        with open_machine(context.tools, context.sandboxes, job.environment, job.packages) as machine:
            output = bytearray()
            machine.shell.run(["python", "-c", _ASK], env=machine.variables, stdout=output.extend)
        # The folder stays empty if this TensorFlow does not answer, so that every build sees its error.
        with suppress(ValidationError):
            text = _Answers.model_validate_json(output).model_dump_json()
            (folder / _FILE).write_text(text.replace(str(machine.python_bin.parent), _ENVIRONMENT), "utf-8")

    context.tools.folder.ensure(_entry(job), make, context.journal.progress, evictable=True)


def _entry(job: CommandJob) -> str:
    digest = hashlib.sha256(job.model_dump_json(include={"environment", "packages"}).encode()).hexdigest()
    return f"sysconfig/r{KINDS['command'].revision}-{digest}"
