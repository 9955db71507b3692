"""The link line: the user's inputs, CUDA's runtime, the C++ library, and TensorFlow last."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from tffarm.model.flags import parse_flags, words_of
from tffarm.platforms import Platform
from tffarm_worker.toolchain.driver.compiler import nvcc
from tffarm_worker.toolchain.driver.config import Clang, Cuda, DriverConfig

Outcome = TypeVar("Outcome")

# lld refuses the runtime library's symbol table in some releases, such as 1.15 and 2.12. The loader does not.
BAD_SYMBOL_TABLE = re.compile("version definition index 0|invalid local symbol")
# These members of libstdc++.a have state that a process must have only once.
_STATEFUL = re.compile(r"libstdc\+\+\.a\(((\w+-)?w?locale(_init|-inst)?|ios_init|globals_io|eh_globals|eh_alloc)\.o\)")
_SYSTEM_LIBRARIES = re.compile(r"-L(/usr)?/lib(64|/x86_64-linux-gnu)?/*")
_ONLY_COMPILES = re.compile(r"-f(?!openmp$).+|-m.+|--param|-W(?!l,).+|-g.*|-std")


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The flags of the linker for one binary format. They are empty where it has no such thing, or needs none."""

    shared_library: Sequence[str]
    """These make a library that finds its dependencies beside it. `{}` is its file name."""
    always: Sequence[str] = ()
    forbid_undefined: Sequence[str] = ()
    allow_undefined: Sequence[str] = ()
    as_needed: Sequence[str] = ()
    """After these, a shared library is recorded only if it is used."""
    hide_static_cxx: Sequence[str] = ()
    list_extracted: Sequence[str] = ()
    """These list the members that were taken from static libraries, in the file `{}`."""
    push_state: Sequence[str] = ()
    pop_state: Sequence[str] = ()
    system_libraries: Sequence[str] = ()
    records_paths: bool = False
    """Whether a shared library without a soname is recorded under the path that it was given by."""
    reads_thin_archives: bool = False


_DIALECTS = {
    "ELF": Dialect(
        shared_library=["-shared", "-Wl,-soname,{},-rpath,$ORIGIN"],
        # DT_RPATH, unlike DT_RUNPATH, also serves the dependencies of the libraries that are delivered with an op.
        always=["-Wl,--disable-new-dtags,-z,noexecstack"],
        forbid_undefined=["-Wl,-z,defs"],
        as_needed=["-Wl,--as-needed"],
        hide_static_cxx=["-Wl,--exclude-libs,libstdc++.a,--gc-sections"],
        list_extracted=["-Wl,--why-extract={}"],
        push_state=["-Wl,--push-state"],
        pop_state=["-Wl,--pop-state"],
        system_libraries=["-lm", "-lgcc_s", "-lpthread", "-ldl", "-lrt"],
        records_paths=True,
        reads_thin_archives=True,
    ),
    "Mach-O": Dialect(
        shared_library=["-dynamiclib", "-install_name", "@rpath/{}", "-Wl,-rpath,@loader_path"],
        always=["-Wl,-adhoc_codesign"],
        allow_undefined=["-Wl,-undefined,dynamic_lookup"],
    ),
}


def dialect_of(platform: Platform) -> Dialect:
    return _DIALECTS[platform.system.binary_format]


def shared_library_flags(platform: Platform, name: str, *, allow_undefined: bool = False) -> list[str]:
    """Return the flags that make a shared library of this name, which finds its dependencies in its own folder."""
    dialect = dialect_of(platform)
    undefined = dialect.allow_undefined if allow_undefined else dialect.forbid_undefined
    return [*(flag.format(name) for flag in dialect.shared_library), *undefined]


def plain_link_command(clang: Clang, arguments: Sequence[str]) -> list[str]:
    """Return the command for a link that gets neither the C++ library nor TensorFlow."""
    return [*clang.link, *dialect_of(clang.platform).always, *arguments]


def stub_file_name(library: str) -> str:
    """Return the file name for a library's stub. Under its own, the linker's search could find the real one instead."""
    return f"stub-{library}"


def stub_link_command(clang: Clang, soname: str, source: str, output: str, version_script: str = "") -> list[str]:
    """Return the command that makes an ELF library which only defines symbols, to be linked in place of a real one."""
    versions = [f"-Wl,--version-script,{version_script}"] if version_script else []
    return [*clang.link, "-shared", "-nostdlib", f"-Wl,-soname,{soname}", *versions, source, "-o", output]


def device_link_command(cuda: Cuda, host_flags_file: str, objects: Sequence[str], output: str) -> list[str]:
    """Return the command that joins the relocatable device code of several objects in one more object."""
    inputs = [*objects, f"-L{cuda.library_dir}"]
    return [*nvcc(cuda), f"-Xcompiler=@{host_flags_file}", "-dlink", *inputs, "-o", output]


def _for_clang(arguments: Sequence[str]) -> list[str]:
    """Return a link's arguments without those that only tell gcc how to compile, many of which clang refuses."""
    return words_of(flag for flag in parse_flags(arguments) if not _ONLY_COMPILES.fullmatch(flag.name))


@dataclass(frozen=True)
class LinkResult(Generic[Outcome]):
    outcome: Outcome
    """What the caller's `run` returned for the last command."""
    raised_floor: bool
    """Whether a shared library needs a newer libstdc++ than TensorFlow does."""


@dataclass(frozen=True, kw_only=True)
class LinkLine:
    """One link of a shared library or a program."""

    config: DriverConfig
    arguments: Sequence[str]
    """The caller's flags, inputs and output, in their order."""
    tensorflow: Sequence[str]
    """The paths of those of TensorFlow's libraries that it links."""
    has_old_cxx: bool
    """Whether it links the C++ library that is as old as TensorFlow's, which only a shared library tries."""
    extracted_file: str = "-"
    """Where the linker lists what it takes from static libraries. The default is its standard output."""

    @property
    def command(self) -> list[str]:
        """TensorFlow comes last, since it exports its own copies of much that the C++ and CUDA runtimes define."""
        config, libraries = self.config, self.config.libraries
        dialect = dialect_of(config.clang.platform)
        words = [*dialect.hide_static_cxx, *(f"-Wl,-rpath,{folder}" for folder in config.run_path)]
        if self.has_old_cxx:
            words += [flag.format(self.extracted_file) for flag in dialect.list_extracted]
        arguments = self.arguments
        if config.cuda and config.cuda.is_in_image:
            # The driver supplies NVIDIA's libraries from these folders. The image's C library lies beside them.
            arguments = [word for word in arguments if not _SYSTEM_LIBRARIES.fullmatch(word)]
        words += _for_clang(arguments) if config.gcc else arguments
        words += [*(f"-L{folder}" for folder in config.library_dirs), *dialect.as_needed]
        if config.gcc and config.gcc.bridge:
            words += ["-Wl,--start-lib", config.gcc.bridge, "-Wl,--end-lib"]
        if config.cuda:
            words += ["-lcudadevrt", "-lcudart_static"]
        # These go by path, or the linker would take a newer libstdc++ from the folder of a package.
        words += libraries.old_cxx if self.has_old_cxx else libraries.whole_cxx
        for path in self.tensorflow:
            # Some of TensorFlow's libraries have no soname.
            folder, name = posixpath.split(path)
            words += [f"-L{folder}", f"-l:{name}"] if dialect.records_paths else [path]
        if self.tensorflow:
            words += [*libraries.dependencies, *libraries.stamp_flags]
        return plain_link_command(config.clang, [*words, *dialect.system_libraries])

    def run(self, run: Callable[[list[str]], tuple[Outcome, str]]) -> LinkResult[Outcome]:
        """Link, and link again with the whole C++ library if the old one would duplicate the process's state.

        `run` runs a command, and returns its outcome and the text of `extracted_file`.
        """
        outcome, extracted = run(self.command)
        if not (self.has_old_cxx and _STATEFUL.search(extracted)):
            return LinkResult(outcome, raised_floor=False)
        outcome, _ = run(replace(self, has_old_cxx=False).command)
        return LinkResult(outcome, raised_floor=True)
