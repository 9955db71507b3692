"""Python wheels of built ops."""
