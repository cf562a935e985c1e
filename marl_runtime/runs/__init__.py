"""The run folder: checkpoints, saved teams, metrics, trust and migrations."""
