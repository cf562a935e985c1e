"""Compiled CPU kernels for small layers, where torch spends more on dispatch and extra passes than on sums.

They take addresses and sizes, so that a captured function can call them without Python. Arrays are float32.
"""
