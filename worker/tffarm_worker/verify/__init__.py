"""Showing that a library links and loads."""
