"""Tiny real binaries, and what the real loader says about them."""

import os
import re
import subprocess
from pathlib import Path

from tffarm.cli.environments import against_environment
from tffarm.linkcheck.check import check_binary
from tffarm.linkcheck.target import Against

RUNNING_MAX = Path(__file__).parents[2] / "examples/running_max/running_max.cc"
LINUX = Against.standalone(platform="linux-x86_64")
MACOS = Against.standalone(platform="macos-arm64")
ORIGIN = "-Wl,-rpath,$ORIGIN"
DEFINES_F = "int f(void) { return 1; }"
CALLS_F = "int f(void); int g(void) { return f(); }"
# What every op takes from TensorFlow, without the seconds that its headers cost.
USES_OP_KERNEL = "extern char _ZTIN10tensorflow8OpKernelE; void *op = &_ZTIN10tensorflow8OpKernelE;"


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def must(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


class Binaries:
    def __init__(self, folder, toolchain=None):
        self.folder = folder
        self.toolchain = toolchain

    def path(self, name):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name, text):
        self.path(name).write_text(text)
        return self.path(name)

    def gcc(self, name, source, *flags, language="c"):
        compiler = "gcc" if language == "c" else "g++"
        command = [compiler, "-fPIC", "-o", self.path(name), "-Wl,--no-as-needed", "-x", language, "-", "-x", "none"]
        must(*command, *flags, input=source, cwd=self.folder)
        return self.path(name)

    def library(self, name, source, *flags, language="c"):
        return self.gcc(name, source, "-shared", f"-Wl,-soname,{Path(name).name}", *flags, language=language)

    def versioned(self, name, source, version, *flags):
        script = self.write("versions.map", f"{version} {{ global: *; }};")
        return self.library(name, source, f"-Wl,--version-script={script}", *flags)

    def cross(self, name, source, target, *flags):
        clang = [self.toolchain / "bin/clang-18", f"--target={target}", "-fuse-ld=lld", "-nostdlib", "-fPIC"]
        must(*clang, "-o", self.path(name), "-x", "c", "-", "-x", "none", *flags, input=source, cwd=self.folder)
        return self.path(name)

    def macho(self, name, source, *flags, target="arm64-apple-macos13"):
        return self.cross(name, source, target, "-fno-stack-protector", "-Wl,-U,dyld_stub_binder", *flags)

    def dylib(self, name, source, *flags, **options):
        return self.macho(name, source, "-dynamiclib", "-install_name", f"@rpath/{Path(name).name}", *flags, **options)


def framework_flags(release):
    return [f"-L{release.package_dir}", f"-l:{release.framework.name}"]


def check_in(folder, path):
    return check_binary(path, against_environment(str(folder)))


def causes(report):
    return [finding.code for finding in report.findings if finding.severity == "error"]


def only_error(report, code):
    assert (report.verdict, causes(report)) == ("fail", [code]), report.findings
    return next(finding for finding in report.findings if finding.severity == "error")


def assert_passes(report):
    assert (report.verdict, report.unresolved) == ("pass", []), report.findings


def ldd(path, *folders):
    """Return the symbols of `path`, and the libraries, that the real loader does not find."""
    result = run("ldd", "-r", path, env=os.environ | {"LD_LIBRARY_PATH": ":".join(map(str, folders))})
    output = result.stdout + result.stderr
    symbols = re.findall(rf"undefined symbol: ([^\s,]+).*\t\({re.escape(str(path))}\)", output)
    return set(symbols), set(re.findall(r"(\S+) => not found", output))


def lacking(report):
    """Return the symbols and the libraries that a report calls missing, in the form that `ldd` returns."""
    symbols = {symbol.symbol for symbol in report.unresolved if symbol.needed_by is None}
    return symbols, {dependency.name for dependency in report.dependencies if dependency.provider == "missing"}
