"""Facts about the model: its files, config and tensors, and how vLLM would serve it."""
