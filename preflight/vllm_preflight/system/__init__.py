"""Files, pipes, processes and the terminal. Nothing here knows of vLLM."""
