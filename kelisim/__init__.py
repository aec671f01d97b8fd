"""A timeline simulator for distributed LLM training and inference."""
