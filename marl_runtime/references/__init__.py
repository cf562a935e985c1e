"""Users' own code: how it is named, loaded and held still. Nothing here imports torch."""
