"""The public surface. `kelisim/__init__.py` loads each part of it on first use."""
