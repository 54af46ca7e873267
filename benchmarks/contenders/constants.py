"""The numbers that define the CPU's jobs, the same for every tool."""

import math

GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715  # GELU in its tanh form, since NumPy has no erf
CORNER_X, CORNER_Y, PIXEL, MOST_STEPS = -2.0, -1.5, 3 / 1024, 256  # the Mandelbrot set
SOFTENING = 0.01  # added to the squared distance between two bodies
