"""libtensorflow on a user's machine."""
