"""What each release of vLLM, and of the packages beneath it, has."""
