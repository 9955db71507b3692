"""The files by which pkg-config, CMake and Bazel find an unpacked archive. None names the folder that it lies in."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tffarm.platforms import Platform
from tffarm.targets.origins import CONDA_DISTRIBUTION
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.toolchain.abi import read_abi
from tffarm_worker.toolchain.driver.config import TENSORFLOW_DEFINES

PRIVATE_FOLDER = "tensorflow"
"""The folder under `lib` for the libraries that conda-forge's libtensorflow needs."""

_FRAMEWORK = "tensorflow_framework"


@dataclass(frozen=True, kw_only=True)
class _Package:
    """One library that a program can link. It has the same name in all three tools."""

    name: str
    description: str
    includes: Sequence[str] = ("include",)
    defines: Sequence[str] = ()
    standard: int | None = None
    links: Sequence[str] = ()
    """The other packages whose symbols its headers use."""
    loads: Sequence[str] = ()
    """The other packages that only its library needs."""


_C_API = _Package(name="tensorflow", description="TensorFlow's C API")


def consumer_files(release: UnpackedRelease, platform: Platform, *, has_c_api: bool) -> dict[str, str]:
    if has_c_api and release.distribution == CONDA_DISTRIBUTION:
        # That package has only the headers of the C API.
        framework = _Package(name=_FRAMEWORK, description="The part of TensorFlow's C API that plug-ins link")
        packages, bundled_in = [framework, replace(_C_API, links=[_FRAMEWORK])], f"{PRIVATE_FOLDER}/"
    else:
        packages, bundled_in = _packages(release, platform, has_c_api), ""
    version = ".".join(re.findall(r"\d+", release.version)[:3])
    return {
        **{f"lib/pkgconfig/{package.name}.pc": _pkg_config(package, version) for package in packages},
        "lib/cmake/TensorFlow/TensorFlowConfig.cmake": _cmake(packages, platform),
        "lib/cmake/TensorFlow/TensorFlowConfigVersion.cmake": _cmake_version(version),
        "BUILD.bazel": _bazel(packages, release, bundled_in),
        "WORKSPACE": "",
        "REPO.bazel": "",
    }


def _packages(release: UnpackedRelease, platform: Platform, has_c_api: bool) -> list[_Package]:
    if _is_monolithic(release):
        return [_C_API]
    abi = read_abi(release, platform)
    includes = [path for path in ("include", "include/external/nsync/public") if (release.package_dir / path).is_dir()]
    defines = [*TENSORFLOW_DEFINES, *abi.cxx_defines]

    def for_cxx(name: str, description: str, *links: str) -> _Package:
        return _Package(
            name=name, description=description, includes=includes, defines=defines, standard=abi.standard, links=links
        )

    framework = for_cxx(_FRAMEWORK, "The TensorFlow library that custom ops link")
    if not has_c_api:
        return [framework]
    c_api = replace(_C_API, links=[_FRAMEWORK], loads=["tensorflow_cc"])
    return [framework, for_cxx("tensorflow_cc", "TensorFlow's C++ API", _FRAMEWORK), c_api]


def _is_monolithic(release: UnpackedRelease) -> bool:
    """Return whether everything is in libtensorflow, as it may be in a build from source."""
    return not any(release.package_dir.glob(f"lib{_FRAMEWORK}*"))


def _pkg_config(package: _Package, version: str) -> str:
    compiling = [f"-I${{prefix}}/{path}" for path in package.includes] + [f"-D{name}" for name in package.defines]
    if package.standard:
        compiling.append(f"-std=c++{package.standard}")
    libraries = [f"-l{name}" for name in (package.name, *package.links)]
    return f"""\
prefix=${{pcfiledir}}/../..
libdir=${{prefix}}/lib
includedir=${{prefix}}/include

Name: {package.name}
Description: {package.description}
Version: {version}
Cflags: {" ".join(compiling)}
Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} {" ".join(libraries)}
"""


def _cmake(packages: Sequence[_Package], platform: Platform) -> str:
    def target(package: _Package) -> str:
        properties = {
            "IMPORTED_LOCATION": [f"${{TensorFlow_PREFIX}}/lib/lib{package.name}{platform.system.library_suffix}"],
            "INTERFACE_INCLUDE_DIRECTORIES": [f"${{TensorFlow_PREFIX}}/{path}" for path in package.includes],
            "INTERFACE_COMPILE_DEFINITIONS": package.defines,
            "INTERFACE_COMPILE_FEATURES": [f"cxx_std_{package.standard}"] if package.standard else [],
            "INTERFACE_LINK_LIBRARIES": [f"$<LINK_ONLY:TensorFlow::{name}>" for name in package.links],
        }
        lines = "".join(f'\n    {name} "{";".join(values)}"' for name, values in properties.items() if values)
        return f"""
# {package.description}.
if(NOT TARGET TensorFlow::{package.name})
  add_library(TensorFlow::{package.name} SHARED IMPORTED)
  set_target_properties(TensorFlow::{package.name} PROPERTIES{lines})
endif()
"""

    prefix = 'get_filename_component(TensorFlow_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)\n'
    return prefix + "".join(map(target, packages))


def _cmake_version(version: str) -> str:
    """Return CMake's version file. It accepts a request for this or an older version of the same major version."""
    major = version.partition(".")[0]
    return f"""\
set(PACKAGE_VERSION "{version}")
if(PACKAGE_FIND_VERSION_MAJOR EQUAL {major} AND NOT PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION_RANGE AND (PACKAGE_VERSION VERSION_GREATER PACKAGE_FIND_VERSION_MAX OR
   (PACKAGE_FIND_VERSION_RANGE_MAX STREQUAL "EXCLUDE" AND PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION_MAX)))
  set(PACKAGE_VERSION_COMPATIBLE FALSE)
endif()
if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
"""


def _bazel(packages: Sequence[_Package], release: UnpackedRelease, bundled_in: str) -> str:
    def soname(name: str) -> str:
        # Bazel gives a program only the files that are named, so each must have the name that the loader asks for.
        if _is_monolithic(release):
            return f"lib{name}.so.{release.version.partition('.')[0]}"
        return release.framework.name.replace(_FRAMEWORK, name)

    def target(package: _Package) -> str:
        files = [soname(name) for name in (package.name, *package.links, *package.loads)]
        files += [bundled_in + path.name for path in release.bundled_libraries]
        advice = f" Compile with -std=c++{package.standard}." if package.standard else ""
        return f"""
# {package.description}.{advice}
cc_library(
    name = "{package.name}",
    srcs = {json.dumps([f"lib/{file}" for file in files])},
    hdrs = glob(["include/**"]),
    defines = {json.dumps(list(package.defines))},
    includes = {json.dumps(list(package.includes))},
)
"""

    head = 'load("@rules_cc//cc:defs.bzl", "cc_library")\n\npackage(default_visibility = ["//visibility:public"])\n'
    return head + "".join(map(target, packages))
