"""The configuration of the farm's toolchain for Bazel 8, which has the C++ rules built in but not this."""

_COMPILING = ["assemble", "preprocess-assemble", "c-compile", "c++-compile"]
_CONDITIONS = ["expand_if_" + what for what in ["available", "equal", "false", "not_available", "true"]]

# Bazel takes any struct that has the name and the fields of the type that it expects.
def _feature(name, enabled = False, flag_sets = []):
    unused = {field: [] for field in ["env_sets", "implies", "provides", "requires"]}
    return struct(type_name = "feature", name = name, enabled = enabled, flag_sets = flag_sets, **unused)

def _in_mode(mode, flags):
    unused = {field: None for field in ["iterate_over"] + _CONDITIONS}
    return struct(
        type_name = "flag_set",
        actions = _COMPILING,
        flag_groups = [struct(type_name = "flag_group", flags = flags, flag_groups = [], **unused)],
        with_features = [struct(type_name = "with_feature_set", features = [mode], not_features = [])],
    )

def _config(ctx):
    modes = [_in_mode("dbg", ctx.attr.dbg_compile_flags), _in_mode("opt", ctx.attr.opt_compile_flags)]
    tools = ctx.attr.tool_paths.items()

    # Bazel adds the features that spell a gcc's command lines.
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        features = [
            _feature("dbg"),
            _feature("opt"),
            _feature("default_compile_flags", enabled = True, flag_sets = modes),
            _feature("supports_pic", enabled = True),
            _feature("supports_start_end_lib", enabled = ctx.attr.supports_start_end_lib),
        ],
        cxx_builtin_include_directories = ctx.attr.cxx_builtin_include_directories,
        target_cpu = ctx.attr.cpu,
        tool_paths = [struct(type_name = "tool_path", name = name, path = path) for name, path in tools],
        **{name: getattr(ctx.attr, name) for name in _NAMES}
    )

_NAMES = [
    "abi_libc_version",
    "abi_version",
    "compiler",
    "host_system_name",
    "target_libc",
    "target_system_name",
    "toolchain_identifier",
]

cc_toolchain_config = rule(
    _config,
    attrs = {name: attr.string() for name in _NAMES} | {
        "cpu": attr.string(),
        "cxx_builtin_include_directories": attr.string_list(),
        "dbg_compile_flags": attr.string_list(),
        "opt_compile_flags": attr.string_list(),
        "supports_start_end_lib": attr.bool(),
        "tool_paths": attr.string_dict(),
    },
)
