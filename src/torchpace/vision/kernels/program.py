"""The arrays through which a pipeline and its images are handed to `draw`. Imports no numba."""

# A step is STEP float64s: its kind, whether it is of torchvision's v2, and these arguments.
# A range is two values. `fill`, `mean` and `std` are places in the table's constants.
STEP = 16
MAYBE = 0  # chance, and how many steps to skip otherwise
FLIP = 1  # is horizontal
FRAME = 2  # padding left, top, right, bottom; border, fill; crop height, width (or 0), placement
RESIZE = 3  # shorter side, longest side, two unused, height, width (or 0), interpolation, antialias
RESIZED_CROP = 4  # area range, ratio range, height, width, interpolation, antialias
AFFINE = 5  # interpolation, fill, angle range, shift x, y, scale range, shear ranges, centre x, y
PERSPECTIVE = 6  # interpolation, fill, distortion
BLUR = 7  # taps across, taps down, sigma range
JITTER = 8  # ranges of brightness, contrast, saturation and hue; NaN for none
GRAY = 9  # channels, or 0 to keep them
ERASE = 10  # area range, ratio range, fill
NORMALIZE = 11  # mean, std
CONVERT = 12  # depth, factor (0 leaves floats as they are), and a place of what to divide by

ANYWHERE, ANYWHERE_PADDED_TO_FIT, AT_CENTRE = range(3)  # placements
MOST_ROWS = 4  # of the table, from one step

# An image is IMAGE int64s: depth, channels, height, width, three strides, address.
IMAGE, DEPTH, ADDRESS = 8, 0, 7

# The report is REPORT int64s. The first is the state of the random numbers.
REPORT = 7
PROBLEM, PROBLEM_STEP, PROBLEM_IMAGE, ALIKE, OUTPUT_BYTES, TABLE_LENGTH = range(1, REPORT)
CROP_TOO_LARGE, BLUR_TOO_WIDE, NOTHING_LEFT, WRONG_COUNT, NOT_FLOAT, NOT_RGB = range(-6, 0)
