"""Names for the array types that cross module boundaries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FLOAT32_MAX = float(np.finfo(np.float32).max)

Array = NDArray[Any]
BoolArray = NDArray[np.bool_]
FloatArray = NDArray[np.float32]
IntArray = NDArray[np.signedinteger[Any]]

# An array for one sensor, or a dict of arrays by sensor name for several.
Observation = Array | dict[str, Array]
