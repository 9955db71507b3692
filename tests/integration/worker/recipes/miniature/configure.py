import os
from pathlib import Path

lines = [f"build --repo_env=CC={os.environ['CLANG_COMPILER_PATH']}"]
lines += [f"build:opt --copt={flag}" for flag in os.environ["CC_OPT_FLAGS"].split()]
lines += [f"build --repo_env={name}={value}" for name, value in os.environ.items() if name.startswith("HERMETIC_")]
Path(".tf_configure.bazelrc").write_text("\n".join(lines) + "\n")
