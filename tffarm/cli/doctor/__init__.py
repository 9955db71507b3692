"""`tffarm doctor`: the command and its checks."""
