"""Shrinks byte images without first widening every pixel to a float, which takes ten times as long."""

import numpy as np

from marl_runtime.compiled import compiled


@compiled
def average_blocks(images: np.ndarray, tall: int, wide: int) -> np.ndarray:
    """Uint8 (n, height, width, channels) to the float32 means of whole blocks of `tall` by `wide` pixels."""
    count, height, width, channels = images.shape
    lines = images.reshape(count, height, width * channels)
    means = np.empty((count, height // tall, width // wide, channels), np.float32)
    sums, scale = np.empty(width * channels, np.float32), np.float32(1 / (tall * wide))
    columns = sums.reshape(width, channels)
    for image in range(count):
        for row in range(height // tall):
            sums[:] = 0
            for line in range(row * tall, (row + 1) * tall):
                for i in range(len(sums)):
                    sums[i] += np.float32(lines[image, line, i])
            for column in range(width // wide):
                for channel in range(channels):
                    total = np.float32(0)
                    for step in range(wide):
                        total += columns[np.uint64(column * wide + step), channel]
                    means[image, row, column, channel] = total * scale
    return means
