"""Modules that look across the agents of a team: messages and attention."""
