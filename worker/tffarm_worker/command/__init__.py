"""Running a project's own build system: the machine that it expects, and what it leaves behind."""
