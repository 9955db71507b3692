"""Selects and loads op libraries. Wheels carry a copy, so it uses only Python 3.6's standard library."""
