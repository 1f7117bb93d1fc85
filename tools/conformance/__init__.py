"""The rules against real vLLM: `make conformance VLLM=0.35.0`."""
