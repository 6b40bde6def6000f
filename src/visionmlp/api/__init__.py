"""The public functions, one for each command. The commands call these."""
