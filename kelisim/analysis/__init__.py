"""From a timeline to breakdowns, gaps, the critical path and memory."""
