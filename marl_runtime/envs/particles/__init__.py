"""Particle envs that other people wrote: `Scenario` classes, and forks of marlbenchmark."""
