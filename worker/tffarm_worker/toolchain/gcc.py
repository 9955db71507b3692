"""Installing the pinned gcc, and the bridge from its names of templates to those of a TensorFlow built by clang 18."""

import re
from dataclasses import replace
from pathlib import Path

from tffarm.linkcheck.binary import read_binary
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.driver.config import Clang, DriverConfig, Gcc

# Clang 18 spells out the type of a template's non-type parameter, and gcc does not. That matters only where a header
# forbids instantiating the template, as Abseil's does for the members of Cord that take a `std::string&&`.
_CORD_PARAMETER = "TnNSt9enable_ifIXsr3std7is_sameIT_S8_EE5valueEiE4typeE"
_CORD_MEMBER = re.compile(rf"(_ZN4absl\w*4Cord\w+){_CORD_PARAMETER}(Li0EEEv?O)SA_")
_MAX_CANDIDATES = 1000


def with_gcc(config: DriverConfig, tools: BuildTools, sandboxes: Sandboxes, release: UnpackedRelease) -> DriverConfig:
    """Return the configuration in which gcc compiles what clang would have, also as nvcc's host compiler."""
    program = str(tools.path(tools.packages("extras/gcc")) / f"bin/{config.clang.platform.traits.triple}-gcc")
    bridge = _prepare_bridge(tools, sandboxes, config.clang, release) if config.abi.mangles_as_clang_18 else None
    cuda = config.cuda
    if cuda and cuda.host_is_clang:
        cuda = replace(cuda, host_compiler=program, host_is_clang=False)
    return replace(config, gcc=Gcc(program=program, bridge=bridge), cuda=cuda)


def _prepare_bridge(tools: BuildTools, sandboxes: Sandboxes, clang: Clang, release: UnpackedRelease) -> str:
    """Return an object with a hidden function under each of gcc's names, which jumps to TensorFlow's."""

    def make(folder: Path) -> None:
        with read_binary(release.framework) as framework:
            candidates = framework.exports_containing(_CORD_PARAMETER, _MAX_CANDIDATES)
        members = filter(None, map(_CORD_MEMBER.fullmatch, sorted(candidates)))
        jump = clang.platform.traits.tail_call or ""
        assembly = "".join(_function(member.expand(r"\1\2T_"), jump.format(member[0])) for member in members)
        with sandboxes.shell() as shell:
            shell.copy_into({"bridge.s": assembly})
            shell.run_checked([*clang.compile, "-Qunused-arguments", "-Wa,--noexecstack", "-c", "bridge.s"])
            shell.copy_out({"bridge.o": folder / "bridge.o"})

    return str(tools.path(tools.derived("gcc-bridge", release, make) / "bridge.o"))


def _function(name: str, instruction: str) -> str:
    return f".globl {name}\n.hidden {name}\n.type {name},%function\n{name}: {instruction}\n"
