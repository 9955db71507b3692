"""The wrapper's entry point. Its first argument is the path by which the build system called it."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tffarm.errors import InvalidInputError
from tffarm.model.flags import Flag
from tffarm_worker.command.wrapper import nvcc
from tffarm_worker.command.wrapper.call import Call
from tffarm_worker.command.wrapper.compiles import compile_source
from tffarm_worker.command.wrapper.events import Event, append_events
from tffarm_worker.command.wrapper.invocation import parse_invocation
from tffarm_worker.command.wrapper.layout import LAYOUT_FILE, Layout
from tffarm_worker.command.wrapper.links import link
from tffarm_worker.command.wrapper.paths import correct_paths
from tffarm_worker.toolchain.driver.config import DriverConfig
from tffarm_worker.toolchain.driver.program import CONFIG_FILE


def main(program: str, arguments: Sequence[str]) -> int:
    config = DriverConfig.from_json(Path(__file__).with_name(CONFIG_FILE).read_text("utf-8"))
    layout = Layout(**json.loads(Path(__file__).with_name(LAYOUT_FILE).read_text("utf-8")))
    subject = Path(program).name
    try:
        call = Call(invocation=parse_invocation(program, arguments), config=config, layout=layout)
        if call.invocation.output:
            subject = layout.name_of(call.invocation.output)
        if call.invocation.is_nvcc and call.invocation.has("-v"):
            nvcc.describe_toolkit(call)
        if call.invocation.action == "query":
            return _answer(call, arguments)
        status = _build(call)
    except (InvalidInputError, OSError, ValueError) as error:
        message = f"{Path(program).name}: error: {error}"
        print(message, file=sys.stderr)
        append_events(layout.events, [Event("failed", subject, message)])
        return 1
    if not call.is_probe:
        append_events(layout.events, call.events)
    return status


def _answer(call: Call, arguments: Sequence[str]) -> int:
    """Have the real compiler answer a question such as `--version`."""
    config = call.config
    if config.cuda and call.invocation.is_nvcc:
        return subprocess.call([f"{config.cuda.programs}/nvcc", *(word for word in arguments if word != "-v")])
    if config.gcc:
        return subprocess.call([config.gcc.program, *arguments])
    words = ["-dumpversion" if word == "-dumpfullversion" else word for word in arguments]
    return subprocess.call([*config.clang.compile, "-Qunused-arguments", *words])


def _build(call: Call) -> int:
    """Compile every source, so that all their errors show, and then do what else was asked."""
    invocation, flags = call.invocation, correct_paths(call)
    if invocation.action == "compile":
        if invocation.output and len(invocation.sources) > 1:
            raise InvalidInputError("-o cannot name the outputs of several sources.")
        return _worst([compile_source(call, flags, source, invocation.output) for source in invocation.sources])
    with TemporaryDirectory() as name:
        scratch = Path(name)
        objects = [str(scratch / f"{n}-{Path(source.path).stem}.o") for n, source in enumerate(invocation.sources)]
        pairs = zip(invocation.sources, objects, strict=True)
        if status := _worst([compile_source(call, flags, source, path) for source, path in pairs]):
            call.tell("failed", call.layout.name_of(invocation.output or "a.out"))
            return status
        return _combine(call, flags, objects, scratch)


def _combine(call: Call, flags: Sequence[Flag], objects: list[str], scratch: Path) -> int:
    invocation = call.invocation
    if invocation.action == "archive":
        return nvcc.archive(call, flags, objects)
    if invocation.action == "device-link":
        return nvcc.device_link(call, flags, objects, invocation.output or "a_dlink.o")
    links_device_code = invocation.is_nvcc and not invocation.has("-nodlink", "--no-device-link")
    if links_device_code and nvcc.has_relocatable_code([*objects, *nvcc.static_inputs(flags)]):
        joined = str(scratch / "device.o")
        return nvcc.device_link(call, flags, objects, joined) or link(call, flags, [*objects, joined], scratch)
    return link(call, flags, objects, scratch)


def _worst(statuses: Sequence[int]) -> int:
    return next(filter(None, statuses), 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
