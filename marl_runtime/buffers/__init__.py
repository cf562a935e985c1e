"""Per-agent storage for rollouts and replay."""
