"""Python wheels of built ops: how one is requested, what it holds, and where it may be installed."""
