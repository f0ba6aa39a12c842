"""What the adapters for agent frameworks share. Each step is a generator, as in `_calls`, so either client runs it."""
