"""Closed-form totals, independent of the timeline."""
