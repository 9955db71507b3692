"""The code that runs on a user's machine: the HTTP client, `load_op`, uploads and downloads."""
