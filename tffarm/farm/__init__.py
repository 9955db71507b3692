"""The code that only servers run, shared by the API and the workers."""
