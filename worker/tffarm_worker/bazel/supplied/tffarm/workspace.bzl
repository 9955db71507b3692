"""The farm calls this at the end of a WORKSPACE file."""

def stand_ins(folder, names):
    """Bazel downloads these for any C++ build, though it has the rules built in. A workspace's own choice stands."""
    for name in names:
        if not native.existing_rule(name):
            native.local_repository(name = name, path = folder + "/" + name)
