"""Ranks as a profiler sees them: their figures, and how a measured run differs from ours."""
