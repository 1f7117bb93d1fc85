"""What was asked of vLLM: flags or keywords, read as one release reads them."""
