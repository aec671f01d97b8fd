"""Scenarios from the launch scripts of Megatron-LM and vLLM."""
