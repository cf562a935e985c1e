"""The vector env over plain Python envs, in this process or in workers."""
