"""`--deep`: the target's own vLLM goes through its start-up. See docs/rehearsal.md."""
