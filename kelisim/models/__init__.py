"""Model shapes and parameter counts."""
