"""A float32 vector type for numba, as wide as the registers of the processor that it compiles for.

LLVM's auto-vectoriser leaves these kernels several times slower, so they name their vectors. Offsets
count float32 values from the start of a C-contiguous array, whatever its shape. With
``NUMBA_BOUNDSCHECK=1`` every load and store is checked.
"""

import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import DTypeLike, NDArray

_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(
    ","
)
_NATIVE = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4

WIDTH = int(os.environ.get("FIRSTSIGHT_LANES", _NATIVE))
"""Values in a vector. ``FIRSTSIGHT_LANES`` sets another width, which any processor can run, for tests."""

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR, _INTS = ir.VectorType(_FLOAT, WIDTH), ir.VectorType(_INT, WIDTH)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{WIDTH}")


lanes = Lanes()


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Lanes) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, count: int) -> Any:
    if array_type.dtype != types.float32 or array_type.layout != "C":
        raise TypeError(f"vectors need a C-contiguous float32 array, not {array_type}")
    view = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for at in (offset, builder.add(offset, offset.type(count - 1))):
            cgutils.do_boundscheck(context, builder, at, view.nitems)
    return builder.gep(view.data, [offset], inbounds=True)


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _call(builder: Any, name: str, *args: Any) -> Any:
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(args))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, args)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The vector that starts at `offset`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature.args[0], args[0], args[1], WIDTH)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return lanes(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature.args[0], args[0], args[1], WIDTH)
        builder.store(args[2], builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return types.void(array, types.intp, lanes), emit


@intrinsic
def broadcast(_: Any, array: Any, offset: Any) -> Any:
    """The value at `offset`, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(
            builder, builder.load(_address(context, builder, signature.args[0], args[0], args[1], 1))
        )

    return lanes(array, types.intp), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A number, in every lane."""
    return lanes(types.float32), lambda context, builder, signature, args: _spread(builder, args[0])


@intrinsic
def below(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i is set where lane i of `a` is less than that of `b`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(lanes, lanes), emit


def _lanewise(arity: int, build: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, *args)

    typed = lanes(*[lanes] * arity), emit
    return intrinsic([lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed][arity - 1])


# Where `a` is NaN these return `b`, so a running best that is passed second never becomes NaN.
minimum = _lanewise(2, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _lanewise(2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))

fma = _lanewise(3, lambda builder, a, b, c: _call(builder, "fmuladd", a, b, c))
"""a * b + c, in one instruction where there is one."""


def _define(python_operator: Callable[..., Any], instruction: str) -> None:
    apply = _lanewise(2, lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))

    @overload(python_operator)
    def _(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: apply(a, b)) if a == b == lanes else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros that start on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
