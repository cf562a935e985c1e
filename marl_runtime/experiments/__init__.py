"""Tools that read and write run folders."""
