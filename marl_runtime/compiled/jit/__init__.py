"""All that leans on Numba's internals: linking, the cache, and the type of a world."""
