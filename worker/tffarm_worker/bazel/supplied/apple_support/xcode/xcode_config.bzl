"""All that Bazel 9 loads of apple_support. The real rules_cc reads these versions even on Linux, and uses none."""

def _xcode_config(ctx):
    systems = ["ios", "macos", "tvos", "visionos", "watchos"]
    return [apple_common.XcodeVersionConfig(
        availability = "UNKNOWN",
        include_xcode_execution_info = False,
        xcode_version = None,
        xcode_version_flag = None,
        **{system + what: "1.0" for system in systems for what in ["_minimum_os_version", "_sdk_version"]}
    )]

xcode_config = rule(_xcode_config)
