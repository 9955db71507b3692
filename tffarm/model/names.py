"""The names of artifacts, of targets' folders and of team caches."""

import re
from typing import Literal

from tffarm.errors import NotFoundError
from tffarm.platforms import Platform

Output = Literal["framework", "framework-archive", "archive"]

TOOLCHAIN_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._+-]{0,99}$"
"""The pattern of a toolchain's name, which is a path segment in the URL of its team cache."""


def artifact_name(output: Output, platform: Platform) -> str:
    return {
        "framework": platform.library_name("libtensorflow_framework"),
        "framework-archive": "libtensorflow_framework.tar.gz",
        "archive": "libtensorflow.tar.gz",
    }[output]


def output_named(file: str, tensorflow: str, platform: Platform) -> Output:
    """Return the output that a file name stands for. The framework library's soname is accepted too."""
    major = re.sub(r"^v|\..*", "", tensorflow)
    soname = platform.library_name("libtensorflow_framework", major)
    outputs: dict[str, Output] = {
        artifact_name("framework", platform): "framework",
        soname: "framework",
        artifact_name("framework-archive", platform): "framework-archive",
        artifact_name("archive", platform): "archive",
    }
    if file not in outputs:
        raise NotFoundError(
            f"There is no {file!r} for TensorFlow {tensorflow} on {platform}: try {', '.join(outputs)}."
        )
    return outputs[file]


def outputs_for(output: Output) -> list[Output]:
    """Return the `outputs` to request for one output. For the archive they are the default, so the build is shared."""
    return ["framework", "archive"] if output == "archive" else [output]


def target_folder(
    tensorflow: str, cuda: str | None, *, distribution: str = "tensorflow", platform: Platform | None = None
) -> str:
    """Name the folder that holds one target's files, such as `tensorflow-2.19.1-cuda-12.4-linux-x86_64`.

    A wheel is for one platform, so the folders inside it leave that out.
    """
    parts = [distribution, tensorflow, f"cuda-{cuda}" if cuda else "cpu", platform]
    return "-".join(part for part in parts if part)


def is_target_folder(name: str) -> bool:
    """Return whether `target_folder` gives this name for some platform. A matrix may add a number to it."""
    distributions, platforms = r"(tensorflow|tf-nightly|conda-forge|upload)[a-z\d-]*", "|".join(Platform)
    return bool(re.fullmatch(rf"{distributions}-\d[\w.+]*-(cpu|cuda-[\d.]+)-({platforms})(-\d+)?", name))
