"""The built-in checks. They use `vllm_preflight.plugin` alone, as a third party's do."""
