"""Python wheels of built ops: what one holds, and where it may be installed."""
