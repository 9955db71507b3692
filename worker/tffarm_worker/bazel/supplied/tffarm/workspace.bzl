"""The farm calls this at the end of a WORKSPACE file."""

def declare_stubs(folder, names):
    """Declare each repository that the workspace does not. Bazel would download them, though it has the rules built in."""
    for name in names:
        if not native.existing_rule(name):
            native.local_repository(name = name, path = folder + "/" + name)
