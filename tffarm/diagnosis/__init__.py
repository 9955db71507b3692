"""What `tffarm doctor` checks."""
