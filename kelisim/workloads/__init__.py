"""Training and inference, lowered to operations for the engine."""
