"""The `tffarm` command as if it did not pin CUDA 12.4, which every mirror of conda-forge has."""

from dataclasses import replace

from tffarm.targets.cuda import toolkits

if __name__ == "__main__":
    toolkits()["12.4"] = replace(toolkits()["12.4"], pinned=False)
    from tffarm.cli import main

    main()
