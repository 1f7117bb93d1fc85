"""What runs in the target's interpreter. It may import only that vLLM and what vLLM requires."""
