"""The compiler and linker that Bazel calls in the sandbox. It adds the farm's flags, and hands CUDA files to nvcc.

driver.json, beside it, has the programs and flags. Nothing of tffarm can be imported here.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

FARM = json.loads(Path(__file__).with_suffix(".json").read_text("utf-8"))

_USES_TENSORFLOW = "-DTFFARM_TENSORFLOW"
_FOR_NVCC = re.compile(r"-nvcc_flag=(.*)|-nvcc_options=(.*)")
_FARMS_CHOICE = re.compile(r"-[DU]_GLIBCXX_USE_CXX11_ABI.*|-m(arch|tune|cpu)=native|-stdlib=.*|--cuda-gpu-arch=.*")
_TENSORFLOW = re.compile(r"-l(:lib)?tensorflow_framework(\.so[.\d]*)?")
_ALWAYS_LINKED = re.compile(r"-l(stdc\+\+|cudart(_static)?)")


def main(arguments: list[str]) -> int:
    os.environ["SOURCE_DATE_EPOCH"] = "0"
    words = [word for argument in arguments for word in _expand(argument)]
    return compile_file(words) if "-c" in words else link(words)


def compile_file(words: list[str]) -> int:
    source, language = _take(words, "-c"), _take(words, "-x")
    uses_tensorflow = _USES_TENSORFLOW in words
    flags = FARM["tensorflow_flags" if uses_tensorflow else "plain_flags"]
    is_cuda = language in ("cuda", "cu") or source.endswith((".cu", ".cu.cc") if FARM["nvcc"] else ".cu")
    if is_cuda and not FARM["nvcc"]:
        sys.exit(f'{source}: error: this is CUDA, and the request has no `cuda`. Set that to "auto" or a version.')
    nvcc = [match[1] or f"--{match[2]}" for word in words if (match := _FOR_NVCC.fullmatch(word))]
    words = [word for word in words if not _FOR_NVCC.fullmatch(word) and _is_kept(word, uses_tensorflow)]
    if not is_cuda:
        is_cxx = language == "c++" or not source.endswith((".c", ".s", ".S"))
        cxx = [*FARM["cxx_flags"], FARM["standard"]] * is_cxx
        return _run([*FARM["clang"], *flags, *cxx, *words, *["-x", language] * bool(language), "-c", source])

    files = ["-o", _take(words, "-o"), *(["-MF", depfile] if (depfile := _take(words, "-MF")) else [])]
    standard = [FARM["standard"], *filter(_is_standard, words)][-1].replace("gnu", "c")
    host = [word for word in words if word != "-MD" and not _is_standard(word)]
    # nvcc hands its arguments to a shell, and splits them at commas.
    with _response_file([*FARM["clang"][1:], *flags, *FARM["cxx_flags"], *host]) as file:
        command = [*FARM["nvcc"], standard, *nvcc, f"-Xcompiler=@{file.name}", *["-MD"] * bool(depfile), *files]
        return subprocess.call([*command, "-x", "cu", "-c", source])


def link(words: list[str]) -> int:
    """TensorFlow goes last: it exports its own copies of much that the C++ and CUDA runtimes define."""
    tensorflow = FARM["tensorflow_libraries"] if any(map(_TENSORFLOW.fullmatch, words)) else []
    own = [word for word in words if not (_TENSORFLOW.fullmatch(word) or _ALWAYS_LINKED.fullmatch(word))]

    def run(runtime: list[str], *more: str) -> int:
        libraries = ["-Wl,--as-needed", *FARM["cuda_libraries"], *runtime, *tensorflow, *FARM["system_libraries"]]
        return _run([*FARM["link"], *own, *libraries, *more])

    if "-shared" in words:
        with NamedTemporaryFile("r") as listing:
            status = run(FARM["old_libstdcxx"], f"-Wl,--why-extract={listing.name}")
            if status or not re.search(FARM["stateful"], listing.read()):
                return status
    return run(FARM["whole_libstdcxx"])


def _expand(argument: str) -> list[str]:
    """Bazel's files of a link's arguments have one on each line, unquoted."""
    if not argument.startswith("@"):
        return [argument]
    text = Path(argument[1:]).read_text("utf-8", "surrogateescape")
    return text.splitlines() if re.search(r"-\d+\.params$", argument) else shlex.split(text)


def _take(words: list[str], option: str) -> str:
    """Remove an option and its value, and return the last value that it had."""
    value = ""
    while option in words:
        position = words.index(option)
        value = words[position + 1]
        del words[position : position + 2]
    return value


def _is_standard(word: str) -> bool:
    return word.startswith(("-std=c++", "--std=c++", "-std=gnu++"))


def _is_kept(word: str, uses_tensorflow: bool) -> bool:
    is_unfit = _is_standard(word) and word[-2:] not in FARM["fitting_standards"]
    is_unfit |= word.partition("=")[0] in FARM["breaking_flags"]
    if not ((uses_tensorflow and is_unfit) or _FARMS_CHOICE.fullmatch(word)):
        return True
    if word not in FARM["cxx_flags"]:
        print(f"warning: {word} was overridden: the farm chooses this to match TensorFlow.", file=sys.stderr)
    return False


def _run(command: list[str]) -> int:
    with _response_file(command[1:]) as file:
        return subprocess.call([command[0], f"@{file.name}"])


def _response_file(words: list[str]) -> IO[str]:
    file = NamedTemporaryFile("w", encoding="utf-8", errors="surrogateescape")  # noqa: SIM115
    file.writelines('"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"\n' for word in words)
    file.flush()
    return file


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
