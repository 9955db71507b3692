"""The farm's toolchain as the stub's own rules read it: the compiler driver, and the flags of each compilation mode."""

_ModesInfo = provider(fields = ["flags"])

def _config(ctx):
    return [_ModesInfo(flags = {"dbg": ctx.attr.dbg, "fastbuild": [], "opt": ctx.attr.opt})]

_config_rule = rule(_config, attrs = {"dbg": attr.string_list(), "opt": attr.string_list()})

def cc_toolchain_config(name, dbg_compile_flags = [], opt_compile_flags = [], **_for_the_real_rules):
    _config_rule(name = name, dbg = dbg_compile_flags, opt = opt_compile_flags)

def _toolchain(ctx):
    flags = ctx.attr.config[_ModesInfo].flags[ctx.var["COMPILATION_MODE"]]
    return [platform_common.ToolchainInfo(driver = ctx.file.driver, flags = flags)]

_toolchain_rule = rule(_toolchain, attrs = {"config": attr.label(), "driver": attr.label(allow_single_file = True)})

def cc_toolchain(name, compiler_files, toolchain_config, **_for_the_real_rules):
    _toolchain_rule(name = name, driver = compiler_files, config = toolchain_config)
