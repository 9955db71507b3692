# The C++ toolchain. The farm writes cc.bzl, farm.bzl and the script `driver` for each build.
load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load(":cc.bzl", "cc_toolchain")
load(":farm.bzl", "SYSTEM_INCLUDES", "TOOL_PATHS")

package(default_visibility = ["//visibility:public"])

filegroup(name = "nothing")

filegroup(
    name = "driver_files",
    srcs = ["driver"],
)

cc_toolchain_config(
    name = "config",
    abi_libc_version = "2.17",
    abi_version = "clang",
    compiler = "clang",
    cpu = "k8",
    cxx_builtin_include_directories = SYSTEM_INCLUDES,
    dbg_compile_flags = ["-O0", "-g"],
    host_system_name = "local",
    opt_compile_flags = ["-DNDEBUG"],
    supports_start_end_lib = True,
    target_libc = "glibc",
    target_system_name = "local",
    tool_paths = TOOL_PATHS,
    toolchain_identifier = "tffarm",
)

cc_toolchain(
    name = "clang",
    all_files = ":driver_files",
    ar_files = ":nothing",
    as_files = ":driver_files",
    compiler_files = ":driver_files",
    dwp_files = ":nothing",
    linker_files = ":driver_files",
    objcopy_files = ":nothing",
    strip_files = ":nothing",
    supports_param_files = True,
    toolchain_config = ":config",
)

toolchain(
    name = "toolchain",
    toolchain = ":clang",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)

cc_toolchain_suite(
    name = "suite",
    toolchains = {"k8": ":clang"},
)
