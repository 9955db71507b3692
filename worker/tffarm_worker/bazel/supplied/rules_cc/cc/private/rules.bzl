"""The usual C++ rules for Bazel 9, which has none built in. They call the farm's compiler driver directly."""

_TOOLCHAIN = "@bazel_tools//tools/cpp:toolchain_type"
_C = ["c"]
_CXX = ["C", "c++", "cc", "cpp", "cu", "cxx"]
_ASSEMBLY = ["S", "asm", "s"]

# Each field is a depset. A link input is a struct of `files` and `arguments`, and precedes those that it depends on.
_CcInfo = provider(fields = ["headers", "compile_flags", "link_inputs", "shared_libraries"])

def _is_shared(file):
    return file.extension == "so" or ".so." in file.basename

def _join(*parts):
    return "/".join([part for path in parts for part in path.split("/") if part not in ("", ".")]) or "."

def _expand(ctx, options):
    """Return the words of options, with their locations and Make variables."""
    targets = ctx.attr.additional_compiler_inputs + ctx.attr.additional_linker_inputs + ctx.attr.deps
    targets = {target.label: target for target in targets}.values()
    expanded = [ctx.expand_make_variables("options", ctx.expand_location(one, targets), {}) for one in options]
    return [word for option in expanded for word in ctx.tokenize(option)]

def _in_both_trees(ctx, option, folder):
    path = _join(ctx.label.workspace_root, folder)
    return [(option, path), (option, _join(ctx.bin_dir.path, path))]

def _renamed_headers(ctx):
    """Return links to the headers under the names that the two prefixes give them, and the flags that find those."""
    strip, prefix = ctx.attr.strip_include_prefix, ctx.attr.include_prefix
    if not (strip or prefix):
        return [], []
    stripped = _join(strip) if strip.startswith("/") else _join(ctx.label.package, strip)
    folder = _join("_virtual_includes", ctx.label.name)
    links = []
    for header in ctx.files.hdrs:
        path = header.short_path.split("/", 2)[2] if header.short_path.startswith("../") else header.short_path
        if stripped != "." and not path.startswith(stripped + "/"):
            fail("The header %s is not under strip_include_prefix, %s." % (path, stripped))
        links.append(ctx.actions.declare_file(_join(folder, prefix, path.removeprefix(stripped + "/"))))
        ctx.actions.symlink(output = links[-1], target_file = header)
    return links, [("-I", _join(ctx.bin_dir.path, ctx.label.workspace_root, ctx.label.package, folder))]

def _compile(ctx, source, headers, flags):
    toolchain, options = ctx.toolchains[_TOOLCHAIN], ctx.fragments.cpp
    output = ctx.actions.declare_file(_join("_objs", ctx.label.name, source.short_path.removeprefix("../") + ".o"))
    for_language = []
    if source.extension in _C:
        for_language = options.conlyopts + _expand(ctx, ctx.attr.conlyopts)
    elif source.extension in _CXX:
        for_language = options.cxxopts + _expand(ctx, ctx.attr.cxxopts)
    arguments = toolchain.flags + [word for flag in flags.to_list() for word in flag]
    arguments += ["-D" + define for define in _expand(ctx, ctx.attr.local_defines)]
    arguments += options.copts + for_language + _expand(ctx, ctx.attr.copts)
    ctx.actions.run(
        executable = toolchain.driver,
        arguments = arguments + ["-fPIC", "-c", source.path, "-o", output.path],
        inputs = depset([source] + ctx.files.additional_compiler_inputs, transitive = [headers]),
        outputs = [output],
        mnemonic = "CppCompile",
        progress_message = "Compiling " + source.short_path,
        use_default_shell_env = True,
    )
    return output

def _link_input(ctx, objects, is_whole):
    archives = [file for file in ctx.files.srcs if file.extension in ("a", "lo")]
    objects = objects + [file for file in ctx.files.srcs if file.extension == "o"]
    arguments = [file.path for file in objects + archives]
    if is_whole:
        arguments = ["-Wl,--whole-archive"] + arguments + ["-Wl,--no-whole-archive"]
    elif objects:
        arguments = ["-Wl,--start-lib"] + arguments[:len(objects)] + ["-Wl,--end-lib"] + arguments[len(objects):]
    return struct(
        files = tuple(objects + archives + ctx.files.additional_linker_inputs),
        arguments = tuple(arguments + _expand(ctx, ctx.attr.linkopts)),
    )

def _library(ctx):
    """Compile a target's sources. Return their objects, and what its dependents get apart from those."""
    public = [dep[_CcInfo] for dep in ctx.attr.deps if _CcInfo in dep]
    private = [dep[_CcInfo] for dep in ctx.attr.implementation_deps]
    sources = [file for file in ctx.files.srcs if file.extension in _C + _CXX + _ASSEMBLY]
    links, flags = _renamed_headers(ctx)
    flags += _in_both_trees(ctx, "-iquote", ".") + [("-D" + define,) for define in _expand(ctx, ctx.attr.defines)]
    for folder in ctx.attr.includes:
        flags += _in_both_trees(ctx, "-isystem", _join(ctx.label.package, folder))
    own_headers = ctx.files.hdrs + ctx.files.textual_hdrs + [file for file in ctx.files.srcs if file not in sources]
    headers = depset(own_headers + links, transitive = [dep.headers for dep in public])
    compile_flags = depset(flags, transitive = [dep.compile_flags for dep in public], order = "preorder")
    all_headers = depset(transitive = [headers] + [dep.headers for dep in private])
    all_flags = depset(transitive = [compile_flags] + [dep.compile_flags for dep in private], order = "preorder")
    shared = [file for file in ctx.files.srcs if _is_shared(file)]
    return [_compile(ctx, source, all_headers, all_flags) for source in sources], _CcInfo(
        headers = headers,
        compile_flags = compile_flags,
        link_inputs = depset(transitive = [dep.link_inputs for dep in public + private], order = "topological"),
        shared_libraries = depset(shared, transitive = [dep.shared_libraries for dep in public + private]),
    )

def _runfiles(ctx, files):
    targets = ctx.attr.data + ctx.attr.deps + ctx.attr.implementation_deps
    return ctx.runfiles(files + ctx.files.data).merge_all([one[DefaultInfo].default_runfiles for one in targets])

def _cc_library(ctx):
    objects, info = _library(ctx)
    own = _link_input(ctx, objects, ctx.attr.alwayslink)
    return [
        DefaultInfo(files = depset(objects), runfiles = _runfiles(ctx, [])),
        _CcInfo(
            headers = info.headers,
            compile_flags = info.compile_flags,
            link_inputs = depset([own], transitive = [info.link_inputs], order = "topological"),
            shared_libraries = info.shared_libraries,
        ),
    ]

def _cc_binary(ctx):
    objects, info = _library(ctx)
    folder, _, name = ctx.label.name.rpartition("/")
    if ctx.attr.linkshared and not (name.endswith(".so") or ".so." in name):
        name = "lib%s.so" % name
    output = ctx.actions.declare_file(_join(folder, name))
    inputs = [_link_input(ctx, [], False)] + info.link_inputs.to_list()
    arguments = ["-shared"] if ctx.attr.linkshared else []
    arguments += ["-o", output.path] + [file.path for file in objects]
    arguments += [word for one in inputs for word in one.arguments]

    # The farm looks for prebuilt libraries in folders of this name.
    links = []
    for index, library in enumerate(info.shared_libraries.to_list()):
        beside = "_solib_%s/%d" % (name, index)
        links.append(ctx.actions.declare_file(_join(folder, beside, library.basename)))
        ctx.actions.symlink(output = links[-1], target_file = library)
        arguments += ["-L" + links[-1].dirname, "-l:" + library.basename, "-Wl,-rpath,$ORIGIN/" + beside]
    parameters = ctx.actions.args().add_all(arguments + ctx.fragments.cpp.linkopts)
    ctx.actions.run(
        executable = ctx.toolchains[_TOOLCHAIN].driver,
        arguments = [parameters.use_param_file("@%s").set_param_file_format("multiline")],
        inputs = objects + links + [file for one in inputs for file in one.files],
        outputs = [output],
        mnemonic = "CppLink",
        progress_message = "Linking " + output.short_path,
        use_default_shell_env = True,
    )
    return [DefaultInfo(executable = output, runfiles = _runfiles(ctx, links)), RunEnvironmentInfo(ctx.attr.env)]

_FILES = ["additional_compiler_inputs", "additional_linker_inputs", "data", "deps", "hdrs", "srcs", "textual_hdrs"]
_OPTIONS = ["conlyopts", "copts", "cxxopts", "defines", "includes", "linkopts", "local_defines"]
_ATTRIBUTES = {name: attr.label_list(allow_files = True) for name in _FILES} | {
    name: attr.string_list()
    for name in _OPTIONS
} | {
    "alwayslink": attr.bool(),
    "env": attr.string_dict(),
    "implementation_deps": attr.label_list(providers = [_CcInfo]),
    "include_prefix": attr.string(),
    "linkshared": attr.bool(),
    # The farm always links a workspace's libraries in, and stamps nothing.
    "linkstatic": attr.bool(),
    "stamp": attr.int(),
    "strip_include_prefix": attr.string(),
}
_COMMON = {"attrs": _ATTRIBUTES, "fragments": ["cpp"], "toolchains": [_TOOLCHAIN]}

cc_library = rule(_cc_library, **_COMMON)
cc_binary = rule(_cc_binary, executable = True, **_COMMON)
cc_test = rule(_cc_binary, test = True, **_COMMON)

def cc_import(name, shared_library = None, static_library = None, **attributes):
    library = static_library or shared_library
    cc_library(name = name, srcs = [library] if library else [], **attributes)
