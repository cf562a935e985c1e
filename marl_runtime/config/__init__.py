"""From what users write to each agent's settings."""
