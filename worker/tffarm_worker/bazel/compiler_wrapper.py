"""The entry point by which Bazel calls the compiler driver in the sandbox. It knows only Bazel's own conventions."""

import re
import sys
from pathlib import Path

from tffarm_worker.toolchain.driver.config import DriverConfig
from tffarm_worker.toolchain.driver.program import CONFIG_FILE, read_response_file, run_driver

# Every target that depends on @local_config_tf//:tf_header_lib is compiled with this.
_USES_TENSORFLOW = "-DTFFARM_TENSORFLOW"
# The first is from the supplied `cuda_library`, the second is what TensorFlow's own toolchain accepts.
_FOR_NVCC = re.compile(r"-nvcc_flag=(.*)|-nvcc_options=(.*)")

# CPLUSPLUS_VERSION is a whole flag, but was once only its value. So a BUILD file may put `-std=` before it.
_REPEATED_STD = re.compile(r"(?<=std=)-std=")


def main(nm: str, arguments: list[str]) -> int:
    words, nvcc_words = [], []
    for word in (_REPEATED_STD.sub("", word) for argument in arguments for word in _expand(argument)):
        if match := _FOR_NVCC.fullmatch(word):
            nvcc_words.append(match[1] if match[2] is None else f"--{match[2]}")
        else:
            words.append(word)
    config = DriverConfig.from_json(Path(__file__).with_name(CONFIG_FILE).read_text("utf-8"))
    return run_driver(config, words, nvcc_arguments=nvcc_words, uses_tensorflow=_USES_TENSORFLOW in words, nm=nm)


def _expand(argument: str) -> list[str]:
    """Replace an `@file` with its words. Bazel's files of a link's arguments have one on each line, unquoted."""
    if not argument.startswith("@"):
        return [argument]
    if re.search(r"-\d+\.params$", argument):
        return Path(argument[1:]).read_text("utf-8", "surrogateescape").splitlines()
    return read_response_file(argument[1:])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
