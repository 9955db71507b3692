"""Running nvcc's own steps in an order that keeps more processors busy.

Even with --threads, nvcc parses a file for the host before it starts on any GPU, only because that pass names the
module. A GPU's pass can name it too, and nearly always agrees. One that does not is run again, as nvcc would run it.
"""

import re
import shlex
from collections.abc import Iterator

from tffarm_worker.compile.compilations import Compilation

_VARIABLE = re.compile(r"(\w+)=(.*)")
_MODULE_ID = re.compile(r'--module_id_file_name ("[^"]+")')
_TOOLS = {"cudafe++": "F", "cicc": "C", "ptxas": "A", "fatbinary": "B"}
# Preprocess, and the host's front end; for each GPU preprocess, compile and assemble; bundle; the host's compiler.
_USUAL_STEPS = re.compile(r"EF(ECA)+BH")


def stages_of(compilation: Compilation, dry_run: str) -> list[list[list[str]]] | None:
    """Return the steps that `nvcc --dryrun` listed as stages, or None if they are not the usual steps.

    The commands of one stage may run in parallel.
    """
    lines = [line.removeprefix("#$ ").strip() for line in dry_run.splitlines() if line.startswith("#$ ")]
    variables = [match for line in lines if (match := _VARIABLE.fullmatch(line))]
    steps = [line for line in lines if not (_VARIABLE.fullmatch(line) or line.startswith("rm "))]
    if not _USUAL_STEPS.fullmatch("".join(map(_kind, steps))) or not (module_id := _MODULE_ID.search(steps[1])):
        return None
    stem, hosts_id = f"../{compilation.stem}", module_id[1]

    def script(*commands: str) -> list[str]:
        exports = [f"export {variable[1]}={shlex.quote(variable[2])}" for variable in variables]
        return ["sh", "-c", " && ".join([*exports, *commands])]

    first, second = [script(f"{steps[0]} -MD -MF {stem}-host.d", steps[1])], []
    for number, (preprocess, cicc, ptxas) in enumerate(_in_threes(steps[2:-2])):
        own_id = f"{stem}-{number}.id"
        early = cicc.replace(module_id[0], f"--gen_module_id_file --module_id_file_name {own_id}")
        either = f"if [ -s {hosts_id} ]; then {cicc}; else {early}; fi"
        first.append(script(f"{preprocess} -MD -MF {stem}-{number}.d", either, ptxas))
        disagrees = f'[ -e {own_id} ] && [ "$(cat {own_id})" != "$(cat {hosts_id})" ]'
        second.append(script(f"if {disagrees}; then {cicc} && {ptxas}; fi"))
    # The preprocessed files are large, and count against the sandbox's limits.
    tidy = [f"cat {stem}-*.d > ../{compilation.depfile}", f"rm -f ../{compilation.object}.*.ii"]
    return [first, second, [script(*steps[-2:], *tidy)]]


def _kind(step: str) -> str:
    program = step.partition(" ")[0].strip('"').rpartition("/")[2]
    return _TOOLS.get(program) or ("E" if " -E " in step else "H" if " -c " in step else "?")


def _in_threes(steps: list[str]) -> Iterator[tuple[str, str, str]]:
    return zip(steps[::3], steps[1::3], steps[2::3], strict=True)
