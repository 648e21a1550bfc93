"""exp and log1p as plain arithmetic, which LLVM can vectorise where it cannot a call to libm.

Both are within a few units in the last place, over the ranges that a softmax needs.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dalgo.numerics.compiler import inlined

_LN2_HIGH, _LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(33, 0, -2))


@intrinsic
def _power_of_two(_: Any, exponent: Any) -> Any:
    """For a whole exponent from -1022 to 0, held as a float."""

    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = ir.IntType(64)
        biased = builder.add(builder.sext(builder.fptosi(args[0], ir.IntType(32)), bits), bits(1023))
        return builder.bitcast(builder.shl(biased, bits(52)), ir.DoubleType())

    return types.float64(types.float64), generate


@intrinsic
def _polynomial(_: Any, coefficients: Any, x: Any) -> Any:
    """Horner's rule, unrolled; the highest power comes first."""

    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        value = builder.extract_value(args[0], 0)
        for index in range(1, len(coefficients)):
            product = builder.fmul(value, args[1], flags=("contract",))
            value = builder.fadd(product, builder.extract_value(args[0], index), flags=("contract",))
        return value

    return types.float64(coefficients, types.float64), generate


@inlined
def exp_of_negative(x: float) -> float:
    """For x <= 0. Below -300 it gives exp(-300), which keeps later products clear of slow subnormals."""
    x = x if x > -300.0 else -300.0
    twos = np.rint(x * (1 / math.log(2)))
    return _polynomial(_EXP_SERIES, (x - twos * _LN2_HIGH) - twos * _LN2_LOW) * _power_of_two(twos)


@inlined
def log1p_of_fraction(x: float) -> float:
    """For 0 <= x <= 1, as 2 atanh(x / (2 + x))."""
    ratio = x / (2.0 + x)
    return ratio * _polynomial(_ATANH_SERIES, ratio * ratio)
