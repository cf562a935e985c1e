"""Vector envs keyed by agent. Nothing here imports torch."""
