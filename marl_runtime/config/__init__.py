"""From what users write to each agent's settings. Nothing here imports torch until a learner is built."""
