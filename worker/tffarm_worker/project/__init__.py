"""The Python side of a project: where it expects its libraries, its own wheel, and its own tests."""
