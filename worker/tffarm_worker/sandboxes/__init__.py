"""Where submitted code is compiled and loaded."""
