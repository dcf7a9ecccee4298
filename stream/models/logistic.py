"""The logistic function and its inverse.

Both take arrays or single numbers, and can be called from Python and from numba kernels.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable


@register_jitable
def expit(log_odds: Any) -> Any:
    """The probability that has these log odds. It does not clip, so it can round to 0 or 1."""
    return 1 / (1 + np.exp(-log_odds))


@register_jitable
def logit(probability: Any) -> Any:
    """The log odds of a probability strictly between 0 and 1."""
    return np.log(probability / (1 - probability))
