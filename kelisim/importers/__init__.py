"""Other tools' files: launch scripts to scenarios, profiler traces to spans."""
