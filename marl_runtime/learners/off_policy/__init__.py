"""Learners that train from a replay buffer."""
