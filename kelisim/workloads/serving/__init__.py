"""Serving, lowered to the engine: replicas that decide each step as they go."""
