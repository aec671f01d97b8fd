"""The commands that a shell script would run, worked out without running any."""
