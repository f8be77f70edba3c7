"""The table of float64s that tells `execute` what to do. Imports no numba.

It starts with constants, each a count followed by that many values, one for all channels or
one for each. Rows of ROW values follow: for each image a SOURCE, its operations and a TARGET.
"""

ROW = 16
OPERATION, DEPTH, IS_V2, ORDER, ARGUMENTS = range(5)  # a row's columns

# Operations, with their arguments. Strides count elements; `fill`, `mean` and `std` are places
# in the table's constants.
SOURCE = 0  # address, channels, height, width, and the three strides
TARGET = 1  # bytes from the start of the output, channels, height, width, is interleaved
CROP = 2  # top, left, height, width
FLIP = 3  # is horizontal
PAD = 4  # left, top, right, bottom, border, fill
RESIZE = 5  # top, left, height, width, new height, new width, interpolation, antialias
WARP = 6  # eight coefficients, is perspective, interpolation, fill
BLUR = 7  # taps across, taps down, sigma across, sigma down
SCALE = 8  # factor, mean, std: (x * factor - mean) / std
GRAY = 9  # channels
ERASE = 10  # top, left, height, width, fill (none for noise), seed
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(11, 15)  # factor

# What the values stand for, which decides their range and how each operation rounds.
FLOAT, BYTE, PIL = range(3)

BORDERS = {"constant": 0, "edge": 1, "reflect": 2, "symmetric": 3}
CONSTANT, EDGE, REFLECT, SYMMETRIC = BORDERS.values()

INTERPOLATIONS = {"nearest": 0, "nearest-exact": 1, "bilinear": 2, "bicubic": 3}
NEAREST, NEAREST_EXACT, BILINEAR, BICUBIC = INTERPOLATIONS.values()

FIRST_CONSTANTS = (0.0, 1.0, 255.0, 1.0, 0.0)
NO_VALUES, BYTE_RANGE, ZERO = 0, 1, 3  # their places
