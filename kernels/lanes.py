"""A float32 vector type for numba, as wide as the registers of the processor that it compiles for.

LLVM's auto-vectoriser leaves these kernels several times slower, so they name their vectors. Offsets
count float32 values from the start of a C-contiguous array, whatever its shape. With
``NUMBA_BOUNDSCHECK=1`` every load and store is checked.
"""

import math
import operator
import os
from collections.abc import Callable, Sequence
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


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


# Where `a` is NaN these return `b`, so a running best that is passed second never becomes NaN.
minimum = _lanewise(2, _lesser)
maximum = _lanewise(2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))

fma = _lanewise(3, lambda builder, a, b, c: _call(builder, "fmuladd", a, b, c))
"""a * b + c, in one instruction where there is one."""


sqrt = _lanewise(1, lambda builder, a: _call(builder, "sqrt", a))

as_exponent = _lanewise(
    1,
    lambda builder, a: builder.bitcast(builder.shl(builder.bitcast(a, _INTS), _INTS([23] * WIDTH)), _VECTOR),
)
"""The float whose exponent field is the low bits of `a`."""


@intrinsic
def where_below(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `a` is less than `b`, and `otherwise` in the rest, NaN included."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return lanes(lanes, lanes, lanes, lanes), emit


def _across(combine: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, half = args[0], WIDTH
        while half := half // 2:
            swapped = builder.shuffle_vector(value, value, _INTS([lane ^ half for lane in range(WIDTH)]))
            value = combine(builder, value, swapped)
        return builder.extract_element(value, _INT(0))

    return intrinsic(lambda _, a: (types.float32(lanes), emit))


lowest = _across(_lesser)
total = _across(lambda builder, a, b: builder.fadd(a, b))


def _define(python_operator: Callable[..., Any], instruction: str) -> None:
    apply = _lanewise(2, lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))

    @overload(python_operator)
    def _(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: apply(a, b)) if a == b == lanes else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


class Traced:
    """A vector in a program for `unrolled`: arithmetic on it emits instructions. Negation is free."""

    def __init__(self, builder: Any, value: Any, sign: int = 1) -> None:
        self._builder, self._value, self._sign = builder, value, sign

    @property
    def value(self) -> Any:
        return self._value if self._sign > 0 else self._builder.fneg(self._value)

    def __neg__(self) -> "Traced":
        return Traced(self._builder, self._value, -self._sign)

    def __add__(self, other: "Traced | float") -> "Traced":
        if not isinstance(other, Traced):
            assert other == 0
            return self
        if self._sign < other._sign:
            return other + self
        operation = self._builder.fadd if self._sign == other._sign else self._builder.fsub
        return Traced(self._builder, operation(self._value, other._value, flags=("contract",)), self._sign)

    __radd__ = __add__

    def __sub__(self, other: "Traced | float") -> "Traced":
        return self + -other

    def __rsub__(self, other: float) -> "Traced":
        return -self + other

    def __mul__(self, factor: float) -> "Traced | float":
        if factor == 0:
            return 0.0
        value = self._value
        if abs(factor) != 1:
            value = self._builder.fmul(value, _VECTOR([abs(factor)] * WIDTH), flags=("contract",))
        return Traced(self._builder, value, self._sign if factor > 0 else -self._sign)

    def minimum(self, other: "Traced") -> "Traced":
        return Traced(self._builder, _lesser(self._builder, self.value, other.value))


class TracedMemory:
    """The vectors from some offset of an array onwards, in a program for `unrolled`."""

    def __init__(self, builder: Any, start: Any) -> None:
        self._builder, self._start = builder, builder.bitcast(start, _VECTOR.as_pointer())
        self.extent = 0

    def _slot(self, index: int) -> Any:
        self.extent = max(self.extent, (index + 1) * WIDTH)
        return self._builder.gep(self._start, [_INT(index)], inbounds=True)

    def __getitem__(self, index: int) -> Traced:
        return Traced(self._builder, self._builder.load(self._slot(index), align=4))

    def __setitem__(self, index: int, item: Traced | float) -> None:
        value = item.value if isinstance(item, Traced) else _VECTOR([item] * WIDTH)
        self._builder.store(value, self._slot(index), align=4)


def unrolled(program: Callable[[int, Any, Any, Any], None], sizes: Sequence[int]) -> Any:
    """Trace ``program(size, a, b, c)``, over three `TracedMemory`, into code without loops for each size.

    Kernels call the result as ``(size, (a, b, c), (offset_a, offset_b, offset_c))``.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arrays, offsets = (cgutils.unpack_tuple(builder, arg) for arg in args[1:])
        for size in sizes:
            name = builder.module.get_unique_name(f"{program.__name__}_{size}")
            function = ir.Function(
                builder.module, ir.FunctionType(ir.VoidType(), [_FLOAT.as_pointer()] * 3), name
            )
            function.linkage = "internal"
            function.attributes.add("noinline")
            body = ir.IRBuilder(function.append_basic_block())
            memories = [TracedMemory(body, start) for start in function.args]
            program(size, *memories)
            body.ret_void()
            with builder.if_then(builder.icmp_signed("==", args[0], args[0].type(size))):
                places = zip(signature.args[1], arrays, offsets, memories, strict=True)
                starts = [_address(context, builder, *place[:3], max(place[3].extent, 1)) for place in places]
                builder.call(function, starts)

    offsets = types.UniTuple(types.intp, 3)
    return intrinsic(lambda _, size, arrays, at: (types.void(types.intp, arrays, offsets), emit))


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
