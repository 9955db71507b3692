"""The shell rules for Bazel 8 and later, which have none built in."""

def _runfiles(ctx):
    others = [target[DefaultInfo].default_runfiles for target in ctx.attr.data + ctx.attr.deps]
    return ctx.runfiles(ctx.files.srcs + ctx.files.data).merge_all(others)

def _sh_library(ctx):
    return [DefaultInfo(files = depset(ctx.files.srcs), runfiles = _runfiles(ctx))]

def _sh_binary(ctx):
    if len(ctx.files.srcs) != 1:
        fail("`srcs` must be one script.")
    script = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = script, target_file = ctx.files.srcs[0], is_executable = True)
    variables = {name: ctx.expand_location(value, ctx.attr.data) for name, value in ctx.attr.env.items()}
    return [DefaultInfo(executable = script, runfiles = _runfiles(ctx)), RunEnvironmentInfo(variables)]

_ATTRIBUTES = {name: attr.label_list(allow_files = True) for name in ["data", "deps", "srcs"]} | {
    "env": attr.string_dict(),
}

sh_library = rule(_sh_library, attrs = _ATTRIBUTES)
sh_binary = rule(_sh_binary, attrs = _ATTRIBUTES, executable = True)
sh_test = rule(_sh_binary, attrs = _ATTRIBUTES, test = True)
