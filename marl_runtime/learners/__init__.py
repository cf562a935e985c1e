"""The algorithms. Each learner acts for its agents, stores what they see and decides when to update."""
