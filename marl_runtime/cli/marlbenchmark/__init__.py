"""The command line of marlbenchmark's off-policy and on-policy tools."""
