"""The usual Python rules for Bazel 8 and later, which have none built in. They run the first python3 on the PATH."""

_ImportsInfo = provider(fields = ["folders"])

_LAUNCHER = """#!/bin/bash
root=${{TEST_SRCDIR:-$0.runfiles}}
export PYTHONPATH="{path}${{PYTHONPATH:+:$PYTHONPATH}}" PYTHONSAFEPATH=1
exec python3 "$root/{main}" "$@"
"""

def _imports(ctx):
    package = "/".join([ctx.label.workspace_name or ctx.workspace_name, ctx.label.package])
    own = [ctx.label.workspace_name or ctx.workspace_name] + [package + "/" + folder for folder in ctx.attr.imports]
    return depset(own, transitive = [dep[_ImportsInfo].folders for dep in ctx.attr.deps if _ImportsInfo in dep])

def _runfiles(ctx):
    others = [target[DefaultInfo].default_runfiles for target in ctx.attr.data + ctx.attr.deps]
    return ctx.runfiles(ctx.files.srcs + ctx.files.data).merge_all(others)

def _py_library(ctx):
    return [DefaultInfo(files = depset(ctx.files.srcs), runfiles = _runfiles(ctx)), _ImportsInfo(folders = _imports(ctx))]

def _py_binary(ctx):
    named = [file for file in ctx.files.srcs if ("/" + file.short_path).endswith("/%s.py" % ctx.label.name)]
    if not (ctx.file.main or named):
        fail("`srcs` has no %s.py, and there is no `main`." % ctx.label.name)
    launcher = ctx.actions.declare_file(ctx.label.name)
    path = ":".join(["$root"] + ["$root/" + folder for folder in _imports(ctx).to_list()])
    main = ctx.workspace_name + "/" + (ctx.file.main or named[0]).short_path
    ctx.actions.write(launcher, _LAUNCHER.format(path = path, main = main), is_executable = True)
    return [
        DefaultInfo(executable = launcher, runfiles = _runfiles(ctx)),
        RunEnvironmentInfo(ctx.attr.env),
        _ImportsInfo(folders = _imports(ctx)),
    ]

_ATTRIBUTES = {name: attr.label_list(allow_files = True) for name in ["data", "deps", "srcs"]} | {
    "env": attr.string_dict(),
    "imports": attr.string_list(),
    "main": attr.label(allow_single_file = True),
    # These change nothing under Python 3.
    "legacy_create_init": attr.int(),
    "python_version": attr.string(),
    "srcs_version": attr.string(),
}

py_library = rule(_py_library, attrs = _ATTRIBUTES)
py_binary = rule(_py_binary, attrs = _ATTRIBUTES, executable = True)
py_test = rule(_py_binary, attrs = _ATTRIBUTES, test = True)
