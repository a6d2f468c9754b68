"""Real data for the examples: the portrait of Grace Hopper that comes with Matplotlib."""

import numpy as np
from matplotlib import cbook, image


def tiles(side: int, step: int) -> np.ndarray:
    """Overlapping squares [count, side, side] of grey values between 0 and 1, in float32."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        grey = image.imread(file).mean(-1, np.float32) / 255
    windows = np.lib.stride_tricks.sliding_window_view(grey, (side, side))
    return windows[::step, ::step].reshape(-1, side, side)
