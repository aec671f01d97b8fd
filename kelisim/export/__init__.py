"""Traces, tables and charts."""
