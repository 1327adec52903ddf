"""Per-agent experience, gathered from a pool."""
