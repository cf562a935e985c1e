"""From a config to a trained team in a run folder."""
