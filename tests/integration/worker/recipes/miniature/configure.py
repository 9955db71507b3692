import os
from pathlib import Path

lines = [f"build --repo_env=CC={os.environ['CLANG_COMPILER_PATH']}"]
lines += [f"build:opt --copt={flag}" for flag in os.environ["CC_OPT_FLAGS"].split()]
if os.environ["TF_NEED_CUDA"] == "1":
    lines += [f"build:cuda --repo_env={name}={value}" for name, value in os.environ.items() if "HERMETIC_CU" in name]
    lines.append("build --config=cuda_clang")
Path(".tf_configure.bazelrc").write_text("\n".join(lines) + "\n")
