"""Compiled CPU kernels for small layers, where torch spends more on dispatch and extra passes than on sums.

They run on one thread and release the interpreter's lock. Arrays are float32.
"""
