"""Callbacks: code that a run calls as it goes. Nothing here imports torch."""
