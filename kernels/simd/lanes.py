"""A float32 vector type for numba, as wide as the registers of the processor that it compiles for.

LLVM's auto-vectoriser leaves these kernels several times slower, so they name their vectors. Offsets
count values from the start of a C-contiguous array, whatever its shape. With
``NUMBA_BOUNDSCHECK=1`` every load and store is checked.
"""

import ctypes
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
from numpy.typing import NDArray

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_NATIVE = 16 if "+avx512f" in _FEATURES.split(",") else 8 if "+avx" in _FEATURES.split(",") else 4

WIDTH = int(os.environ.get("FIRSTSIGHT_LANES", _NATIVE))
"""Values in a vector. ``FIRSTSIGHT_LANES`` sets another width, which any processor can run, for tests."""

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR, _INTS = ir.VectorType(_FLOAT, WIDTH), ir.VectorType(_INT, WIDTH)


class Lanes(types.Type):
    def __init__(self, dtype: Any, vector: Any) -> None:
        super().__init__(name=f"{dtype}x{WIDTH}")
        self.vector = vector


lanes = Lanes(types.float32, _VECTOR)
wide = Lanes(types.float64, ir.VectorType(ir.DoubleType(), WIDTH))
"""As many values in float64, for the few sums that need it: they load, store, add and multiply."""

_BY_DTYPE = {types.float32: lanes, types.float64: wide}


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Lanes) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, count: int) -> Any:
    if array_type.layout != "C":
        raise TypeError(f"vectors need a C-contiguous array, not {array_type}")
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


def _put(builder: Any, value: Any, address: Any) -> None:
    # Unfenced, storing a minimum back becomes a masked store, which takes AMD's processors dozens of cycles.
    if value.type == _VECTOR:
        value = _call(builder, "arithmetic.fence", value)
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The vector that starts at `offset`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature.args[0], args[0], args[1], WIDTH)
        return builder.load(builder.bitcast(address, signature.return_type.vector.as_pointer()), align=4)

    return _BY_DTYPE[array.dtype](array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature.args[0], args[0], args[1], WIDTH)
        _put(builder, args[2], address)

    return types.void(array, types.intp, _BY_DTYPE[array.dtype]), emit


@intrinsic
def broadcast(_: Any, array: Any, offset: Any) -> Any:
    """The value at `offset`, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature.args[0], args[0], args[1], 1)
        return _spread(builder, builder.load(address))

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


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Stop LLVM from unrolling the loop that this is in: one that fills the registers would spill them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), emit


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


def _by_bits(order: str) -> Any:
    def build(builder: Any, a: Any, b: Any) -> Any:
        a, b = builder.bitcast(a, _INTS), builder.bitcast(b, _INTS)
        return builder.bitcast(builder.select(builder.icmp_signed(order, a, b), a, b), _VECTOR)

    return _lanewise(2, build)


# Floats that are not negative order as their bits do, and processors have more units for integers.
quick_minimum, quick_maximum = _by_bits("<"), _by_bits(">")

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
    """A horizontal reduction: one number from all the lanes of a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, half = args[0], WIDTH
        while half := half // 2:
            swapped = builder.shuffle_vector(value, value, _INTS([lane ^ half for lane in range(WIDTH)]))
            value = combine(builder, value, swapped)
        return builder.extract_element(value, _INT(0))

    return intrinsic(lambda _, a: (types.float32(lanes), emit))


lowest = _across(_lesser)
total = _across(lambda builder, a, b: builder.fadd(a, b))


def _convert(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit the last argument in the precision of the result."""
    value, target = args[-1], signature.return_type
    if value.type == target.vector:
        return value
    return (builder.fpext if target == wide else builder.fptrunc)(value, target.vector)


# A vector in float64, in float32, and in the type of an array.
widen = intrinsic(lambda _, a: (wide(a), _convert))
narrow = intrinsic(lambda _, a: (lanes(wide), _convert))
cast_for = intrinsic(lambda _, array, a: (_BY_DTYPE[array.dtype](array, wide), _convert))


@intrinsic
def transpose(_: Any, array: Any, offset: Any) -> Any:
    """Swap rows and lanes of the `WIDTH` vectors from `offset`, in place."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        square = TracedMemory(builder, _address(context, builder, array, args[0], args[1], WIDTH * WIDTH))
        rows = [square[row].value for row in range(WIDTH)]
        # Each round swaps the off-diagonal blocks of one size.
        for size in (1 << bit for bit in range(WIDTH.bit_length() - 1)):
            low = _INTS([lane + (WIDTH - size if lane & size else 0) for lane in range(WIDTH)])
            high = _INTS([lane + (WIDTH if lane & size else size) for lane in range(WIDTH)])
            rows = [
                builder.shuffle_vector(rows[row & ~size], rows[row | size], high if row & size else low)
                for row in range(WIDTH)
            ]
        for row in range(WIDTH):
            square[row] = Traced(builder, rows[row])

    return types.void(array, types.intp), emit


def _define(python_operator: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, b), lambda _, builder, __, args: getattr(builder, instruction)(*args, flags=("contract",))

    @overload(python_operator)
    def _(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: apply(a, b)) if a == b and isinstance(a, Lanes) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


class Traced:
    """A vector in a program for `unrolled`: arithmetic on it emits instructions.

    A constant factor is carried along, not applied: a x + b y is a (x + b/a y). So every sum is one
    instruction, and no product needs its own.
    """

    def __init__(self, builder: Any, value: Any, factor: float = 1.0) -> None:
        self._builder, self._value, self._factor = builder, value, factor

    @property
    def value(self) -> Any:
        if math.isclose(self._factor, 1):
            return self._value
        return self._builder.fmul(self._value, _VECTOR([self._factor] * WIDTH))

    def __mul__(self, factor: "Traced | float") -> "Traced | float":
        if isinstance(factor, Traced):
            product = self._builder.fmul(self._value, factor._value, flags=("contract",))
            return Traced(self._builder, product, self._factor * factor._factor)
        return Traced(self._builder, self._value, self._factor * factor) if factor else 0.0

    def __neg__(self) -> "Traced":
        return Traced(self._builder, self._value, -self._factor)

    def __add__(self, other: "Traced | float") -> "Traced":
        if not isinstance(other, Traced):
            assert other == 0
            return self
        mine, theirs = ((round(abs(factor), 9), factor > 0) for factor in (self._factor, other._factor))
        if mine < theirs:  # carry the larger factor, and a positive one if they tie
            return other + self
        builder, ratio = self._builder, other._factor / self._factor
        if math.isclose(abs(ratio), 1):
            operation = builder.fadd if ratio > 0 else builder.fsub
            value = operation(self._value, other._value, flags=("contract",))
        else:
            multiple = other._value if ratio > 0 else builder.fneg(other._value)
            value = _call(builder, "fmuladd", multiple, _VECTOR([abs(ratio)] * WIDTH), self._value)
        return Traced(builder, value, self._factor)

    __radd__ = __add__

    def __sub__(self, other: "Traced | float") -> "Traced":
        return self + -other

    def __rsub__(self, other: float) -> "Traced":
        return -self + other

    def minimum(self, other: "Traced") -> "Traced":
        return Traced(self._builder, _lesser(self._builder, self.value, other.value))


class TracedMemory:
    """The vectors from some offset of an array onwards, in a program for `unrolled`."""

    def __init__(self, builder: Any, start: Any) -> None:
        self._builder, self._start = builder, builder.bitcast(start, _VECTOR.as_pointer())
        self._values, self.extent = start, 1

    def _slot(self, index: int) -> Any:
        self.extent = max(self.extent, (index + 1) * WIDTH)
        return self._builder.gep(self._start, [_INT(index)], inbounds=True)

    def __getitem__(self, index: int) -> Traced:
        return Traced(self._builder, self._builder.load(self._slot(index), align=4))

    def broadcast(self, offset: int) -> Traced:
        """One value, in every lane."""
        self.extent = max(self.extent, offset + 1)
        value = self._builder.load(self._builder.gep(self._values, [_INT(offset)], inbounds=True))
        return Traced(self._builder, _spread(self._builder, value))

    def __setitem__(self, index: int, item: Traced | float) -> None:
        value = item.value if isinstance(item, Traced) else _VECTOR([item] * WIDTH)
        _put(self._builder, value, self._slot(index))

    def spill(self, index: int, item: Traced) -> Callable[[], Traced]:
        """Store a value, and return what loads it again. Its constant factor stays unapplied."""
        self[index] = Traced(self._builder, item._value)
        return lambda: Traced(self._builder, self[index].value, item._factor)

    def barrier(self) -> None:
        """Finish the stores so far before any later load. Left alone, LLVM loads all first, and spills."""
        self._builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


def unrolled(program: Callable[..., None], sizes: Sequence[int], inline: bool = False) -> Any:
    """Trace ``program(size, *memories)``, over `TracedMemory`, into code without loops for each size.

    Kernels call the result as ``(size, arrays, offsets)``, with an array and an offset for each memory.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arrays, offsets = (cgutils.unpack_tuple(builder, arg) for arg in args[1:])
        pointers = ir.FunctionType(ir.VoidType(), [_FLOAT.as_pointer()] * len(arrays))
        for size in sizes:
            function = ir.Function(builder.module, pointers, builder.module.get_unique_name(program.__name__))
            function.linkage = "internal"
            function.attributes.add("alwaysinline" if inline else "noinline")
            body = ir.IRBuilder(function.append_basic_block())
            memories = [TracedMemory(body, start) for start in function.args]
            program(size, *memories)
            body.ret_void()
            with builder.if_then(builder.icmp_signed("==", args[0], args[0].type(size))):
                places = zip(signature.args[1], arrays, offsets, memories, strict=True)
                starts = [_address(context, builder, *place[:3], place[3].extent) for place in places]
                builder.call(function, starts)

    def typed(_: Any, size: Any, arrays: Any, at: Any) -> Any:
        return types.void(types.intp, arrays, types.UniTuple(types.intp, len(at))), emit

    return intrinsic(typed)


def aligned(shape: tuple[int, ...]) -> NDArray[Any]:
    """float32 zeros that start on a 64-byte cache line."""
    raw = np.zeros(math.prod(shape) + 16, np.float32)
    return np.ndarray(shape, np.float32, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64)
