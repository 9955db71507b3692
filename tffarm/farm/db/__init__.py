"""The database: its tables, and every change to the state of a build."""
