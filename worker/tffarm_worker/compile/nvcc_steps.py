"""nvcc's own steps, rearranged so that they keep more processors busy and can each be cached.

Even with --threads, nvcc parses a file for the host before it starts on any GPU, only because that pass names the
module. A GPU's pass can name it too, and nearly always agrees. One that does not is run again, as nvcc would run it.

The host's compiler would be given the GPUs' code as part of its source, and so would run again for every new GPU. Here
it writes assembly, and only the assembler reads that code.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tffarm_worker.compile.compilations import Compilation

Command = list[str]

_VARIABLE = re.compile(r"(\w+)=(.*)")
_MODULE_ID = re.compile(r'--module_id_file_name "([^"]+)"')
_STUB = re.compile(r'--stub_file_name "(?:[^"]*/)?([^"]+)"')
_GPU = re.compile(r" -arch=(sm_\w+)")
_HOST_FILES = re.compile(r'"[^"]+\.cudafe1\.cpp" -o "[^"]+"')
_WHICH_GPUS = re.compile(r" -D__CUDA_ARCH\w*=\S+")
_TOOLS = {"cudafe++": "F", "cicc": "C", "ptxas": "A", "fatbinary": "B"}
# Preprocess, and the host's front end; for each GPU preprocess, compile and assemble; bundle; the host's compiler.
_USUAL_STEPS = re.compile(r"EF(ECA)+BH")
# fatbinary writes C that has the GPUs' code as lines of assembly. This puts the name of its file in their place.
_WITHOUT_CODE = r"""mapfile -t < {source} && named='".incbin \"{code}\"\n"' && for line in "${{MAPFILE[@]}}"; do
  if [[ $line != '".quad '* ]]; then printf '%s\n' "${{line/Data\[*\]/Data[]}}"
  elif [[ $named ]]; then printf '%s\n' "$named"; named=; fi
done > {source}"""


@dataclass(frozen=True, kw_only=True)
class Step:
    """A slow step, whose result depends only on its command and on one preprocessed file."""

    name: str
    preprocess: Command
    """It prints that file's digest."""
    identity: str
    """All else that can alter the result."""
    run: Command
    outputs: Sequence[str]
    """What follows the stem in the names of its files."""


@dataclass(frozen=True, kw_only=True)
class Steps:
    """The work on one file, in order. The items of each list may run in parallel."""

    parses: list[Step]
    corrections: list[Command]
    host: Step
    assemble: Command
    tidy: Command


def steps_of(compilation: Compilation, dry_run: str) -> Steps | None:
    """Rearrange the steps that `nvcc --dryrun` listed, or return None if they are not the usual ones."""
    lines = [line.removeprefix("#$ ").strip() for line in dry_run.splitlines() if line.startswith("#$ ")]
    variables = [match for line in lines if (match := _VARIABLE.fullmatch(line))]
    steps = [line for line in lines if not (_VARIABLE.fullmatch(line) or line.startswith("rm "))]
    if not (_USUAL_STEPS.fullmatch("".join(map(_kind, steps))) and _HOST_FILES.search(steps[-1])):
        return None
    module_id, hosts_stub = _MODULE_ID.search(steps[1]), _STUB.search(steps[1])
    gpus = {match[1]: three for three in _in_threes(steps[2:-2]) if (match := _GPU.search(three[2]))}
    # The host's code includes the stub of one GPU's pass.
    with_stub = [gpu for gpu, (_, cicc, _) in gpus.items() if hosts_stub and hosts_stub[1] in cicc]
    if not (module_id and len(with_stub) == 1 and 3 * len(gpus) == len(steps) - 4):
        return None
    stem, path, hosts_id = compilation.stem, f"../{compilation.stem}", module_id[1]
    # nvcc's names for these depend on which other GPUs there are.
    temporary = re.compile(rf"\b{stem}\.o(?:\.compute_\w+)?(?:\.sm_\w+)?\.(cpp[14]\.ii|cudafe1\.|ptx\b|cubin\b)")

    def script(*commands: str) -> Command:
        exports = [f"export {variable[1]}={shlex.quote(variable[2])}" for variable in variables]
        return ["bash", "-c", " && ".join([*exports, *commands])]

    def renamed(command: str, part: str) -> str:
        return temporary.sub(rf"{stem}-{part}.\1", command)

    parses = [
        Step(
            name="the host's front end",
            preprocess=script(f"{renamed(steps[0], 'host')} -MD -MF {path}-host.d", f"sha256sum {path}-host.cpp4.ii"),
            identity=renamed(steps[1], "host"),
            run=script(renamed(steps[1], "host")),
            outputs=["-host.cudafe1.cpp", hosts_id.removeprefix(path)],
        )
    ]
    corrections, bundle = [], steps[-2]
    for gpu, originals in gpus.items():
        for name in {match[0] for match in temporary.finditer(originals[2])}:
            bundle = bundle.replace(name, renamed(name, gpu))
        preprocess, cicc, ptxas = (renamed(command, gpu) for command in originals)
        own_id = f"{path}-{gpu}.id"
        early = cicc.replace(module_id[0], f"--gen_module_id_file --module_id_file_name {own_id}")
        as_nvcc_does = f"{cicc} && cp {hosts_id} {own_id}"
        parses.append(
            Step(
                name=gpu,
                preprocess=script(f"{preprocess} -MD -MF {path}-{gpu}.d", f"sha256sum {path}-{gpu}.cpp1.ii"),
                identity=f"{cicc} {ptxas}",
                run=script(f"if [ -s {hosts_id} ]; then {as_nvcc_does}; else {early}; fi", ptxas),
                outputs=[f"-{gpu}.{suffix}" for suffix in ("ptx", "cubin", "cudafe1.stub.c", "id")],
            )
        )
        corrections.append(script(f'if [ "$(< {own_id})" != "$(< {hosts_id})" ]; then {as_nvcc_does} && {ptxas}; fi'))

    def host_compiler(mode: str, files: str) -> str:
        return _HOST_FILES.sub(files, steps[-1]).replace(" -c ", f" {mode} ", 1)

    # Clang's own assembler would read the GPUs' code at once.
    to_assembly = "-S -fno-integrated-as" if compilation.compiler.cuda.host_is_clang else "-S"
    compile_host = host_compiler(to_assembly, f"{path}-host.cudafe1.cpp -o {path}-host.s")
    stub = f'"$(< {path}-{with_stub[0]}.cudafe1.stub.c)"'
    renamed_stub = f'"${{stub//{stem}-{with_stub[0]}/{stem}-host}}"'
    host = Step(
        name="the host's code",
        preprocess=script(
            bundle,
            _WITHOUT_CODE.format(source=f"{path}.o.fatbin.c", code=f"{path}.o.fatbin"),
            f"stub={stub} && printf '%s\\n' {renamed_stub} > {path}-host.cudafe1.stub.c",
            host_compiler("-E", f"{path}-host.cudafe1.cpp -o {path}-host.ii"),
            f"sha256sum {path}-host.ii",
        ),
        identity=f"{_WHICH_GPUS.sub('', compile_host)} {compilation.compiler.nvcc_host_flags}",
        run=script(compile_host),
        outputs=["-host.s"],
    )
    assemble = host_compiler("-c", f"-x assembler {path}-host.s -o ../{compilation.object}")
    depfiles = " ".join(f"{path}-{part}.d" for part in ("host", *gpus))
    return Steps(
        parses=parses,
        corrections=corrections,
        host=host,
        assemble=script(assemble, f"cat {depfiles} > ../{compilation.depfile}"),
        # These are large, and count against the sandbox's limits.
        tidy=["bash", "-c", f"rm -f {path}-{{host,sm_*}}.{{*ii,cudafe1.*,s}}"],
    )


def _kind(step: str) -> str:
    program = step.partition(" ")[0].strip('"').rpartition("/")[2]
    return _TOOLS.get(program) or ("E" if " -E " in step else "H" if " -c " in step else "?")


def _in_threes(steps: list[str]) -> Iterator[tuple[str, str, str]]:
    return zip(steps[::3], steps[1::3], steps[2::3], strict=True)
