"""The stubs of rules_cc and its like, with which Bazel needs no download to build C++ and to run tests."""

from collections.abc import Mapping
from pathlib import PurePosixPath

STUBS = ("bazel_skylib", "rules_cc", "rules_java", "rules_python", "rules_shell")

_CC = ("cc_binary", "cc_import", "cc_library", "cc_test")
_JAVA = ("java_binary", "java_import", "java_library", "java_runtime", "java_toolchain")
_PYTHON = ("py_binary", "py_library", "py_test")
_SHELL = ("sh_binary", "sh_library", "sh_test")
_TOOLCHAIN_CONFIG = "rules_cc/cc/private/toolchain/unix_cc_toolchain_config.bzl"

# Bazel 8's built-in rules depend on these targets. The farm's toolchain runs none of the tools.
_FOR_BAZEL_8 = {
    "rules_cc/cc/BUILD": """package(default_visibility = ["//visibility:public"])
cc_toolchain_alias(name = "current_cc_toolchain")
cc_toolchain_alias(name = "optional_current_cc_toolchain", mandatory = False)
""",
    "rules_cc/cc/private/toolchain/BUILD": """package(default_visibility = ["//visibility:public"])
[
    genrule(name = name, outs = [name + ".sh"], cmd = "echo false > $@", executable = True)
    for name in ["grep-includes", "interface_library_builder", "link_dynamic_library"]
]
""",
}


def removed_rules(major: int) -> list[str]:
    """Name the rules that the stubs have in Starlark, since this version of Bazel no longer has them built in."""
    return [*(_CC if major >= 9 else ()), *(_PYTHON + _SHELL if major >= 8 else ())]


def stub_files(major: int) -> dict[str, str]:
    """Return by path the files that export the rules, under the names that the real repositories have for them."""
    removed = removed_rules(major)
    files: dict[str, str] = {}
    for package, rules in {"rules_cc/cc": _CC, "rules_python/python": _PYTHON, "rules_shell/shell": _SHELL}.items():
        own = f"//{PurePosixPath(package).name}/private:rules.bzl"
        sources = {rule: own if rule in removed else None for rule in rules}
        if rules is _CC:
            toolchain = "//cc/private/toolchain:bazel_9.bzl" if major >= 9 else None
            sources |= {"cc_toolchain": toolchain, "cc_toolchain_suite": None}
            if major in (7, 8):
                sources["cc_shared_library"] = None
        files[f"{package}/defs.bzl"] = exports(sources)
        files |= {f"{package}/{rule}.bzl": exports({rule: source}) for rule, source in sources.items()}
    if major == 8:
        files |= _FOR_BAZEL_8
    if major >= 8:
        files[_TOOLCHAIN_CONFIG] = exports({"cc_toolchain_config": f":bazel_{min(major, 9)}.bzl"})
    else:
        files["rules_java/java/defs.bzl"] = exports(dict.fromkeys(_JAVA))
    return files


def exports(sources: Mapping[str, str | None]) -> str:
    """Return a .bzl file that exports rules, each from the file with its label, or from Bazel itself if it has none."""
    loads = [f'load("{source}", _{rule} = "{rule}")' for rule, source in sources.items() if source]
    names = [f"{rule} = {'_' if source else 'native.'}{rule}" for rule, source in sources.items()]
    return "\n".join([*loads, *names, ""])
