"""Learners that train on the rollout that their policies have just played."""
