"""A vector type and its arithmetic.

A value is one register, or a few that are treated alike. It takes ``+ - * /`` and comparisons, with
others and with numbers, and a single register broadcasts over several. ``views`` moves values to
and from memory.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from lcn.kernels.runtime.jit import FEATURES

AVX512, AVX = "+avx512f" in FEATURES, "+avx" in FEATURES
REGISTER_BYTES = 64 if AVX512 else 32 if AVX else 16

I32 = ir.IntType(32)


class Vector(Protocol):
    """`VectorType`'s values, as mypy sees them. A comparison gives a vector of truths."""

    def __add__(self, other: "Vector | float", /) -> "Vector": ...
    def __radd__(self, other: "Vector | float", /) -> "Vector": ...
    def __sub__(self, other: "Vector | float", /) -> "Vector": ...
    def __rsub__(self, other: "Vector | float", /) -> "Vector": ...
    def __mul__(self, other: "Vector | float", /) -> "Vector": ...
    def __rmul__(self, other: "Vector | float", /) -> "Vector": ...
    def __truediv__(self, other: "Vector | float", /) -> "Vector": ...
    def __lt__(self, other: "Vector | float", /) -> "Vector": ...
    def __le__(self, other: "Vector | float", /) -> "Vector": ...
    def __gt__(self, other: "Vector | float", /) -> "Vector": ...
    def __ge__(self, other: "Vector | float", /) -> "Vector": ...
    def __and__(self, other: "Vector | float", /) -> "Vector": ...
    def __or__(self, other: "Vector | float", /) -> "Vector": ...
    def __ne__(self, other: object, /) -> Any: ...


def lanes_for(dtype: np.dtype[Any]) -> int:
    return REGISTER_BYTES // dtype.itemsize


class VectorType(types.Type):
    def __init__(self, dtype: Any, registers: int = 1, lanes: int | None = None) -> None:
        self.dtype, self.registers = dtype, registers
        self.lanes = lanes or REGISTER_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {registers}x{self.lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        register = ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        super().__init__(manager, kind, ir.ArrayType(register, kind.registers))


def registers_of(builder: Any, value: Any) -> list[Any]:
    return list(cgutils.unpack_tuple(builder, value))


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))


def splat(builder: Any, scalar: Any, count: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return shuffle(builder, single, single, [0] * count)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def suffix(register_type: Any) -> str:
    return f"v{register_type.count}{register_type.element.intrinsic_name}"


def _widest(*kinds: Any) -> Any:
    """The type that operands broadcast to: numbers if any vector holds numbers, else truths."""
    vectors = [kind for kind in kinds if isinstance(kind, VectorType)]
    if not vectors:
        return None
    like = min(vectors, key=lambda kind: kind.dtype == types.boolean)
    return VectorType(like.dtype, max(kind.registers for kind in vectors), like.lanes)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Lowers a function of one register of each operand."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        like = _widest(*signature.args)
        operands = [
            registers_of(builder, value) * (like.registers // kind.registers)
            if isinstance(kind, VectorType)
            else [splat(builder, context.cast(builder, value, kind, like.dtype), like.lanes)]
            * like.registers
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        results = [emit(builder, *each) for each in zip(*operands, strict=True)]
        return cgutils.pack_array(builder, results)

    return lower


def _define(function: Any, emit: Callable[..., Any], dtype: Any = None) -> None:
    @type_callable(function)
    def infer(context: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            like = _widest(left, right)
            return like and VectorType(dtype or like.dtype, like.registers, like.lanes)

        return typer

    for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *pair)(_lanewise(emit))


def _define_arithmetic(instruction: str, *functions: Any) -> None:
    # Fused multiply-add is the only liberty taken: NaN and the order of sums are kept.
    for function in functions:
        _define(
            function, lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
        )


def _define_comparison(symbol: str, function: Any) -> None:
    _define(function, lambda builder, a, b: builder.fcmp_ordered(symbol, a, b), types.boolean)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)
_define_comparison("<", operator.lt)
_define_comparison("<=", operator.le)
_define_comparison(">", operator.gt)
_define_comparison(">=", operator.ge)
_define(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), types.boolean)
_define(operator.and_, lambda builder, a, b: builder.and_(a, b))
_define(operator.or_, lambda builder, a, b: builder.or_(a, b))


def _unary(emit: Callable[[Any, Any], Any]) -> Callable[[Vector], Vector]:
    return intrinsic(lambda typing, value: (value(value), _lanewise(emit)))


def _llvm(builder: Any, name: str, *operands: Any) -> Any:
    return call(builder, f"llvm.{name}.{suffix(operands[0].type)}", operands[0].type, *operands)


def _constant(like: Any, value: float) -> Any:
    return like.type([value] * like.type.count)


def _is_double(register: Any) -> bool:
    return isinstance(register.type.element, ir.DoubleType)


def _estimate(builder: Any, name: str, a: Any) -> Any:
    """AVX-512's estimate of a reciprocal or a reciprocal root, good to 14 bits."""
    name = f"llvm.x86.avx512.{name}14.{'pd' if _is_double(a) else 'ps'}.512"
    return call(builder, name, a.type, a, a, ir.IntType(a.type.count)(-1))


def _minus_product(builder: Any, minuend: Any, a: Any, b: Any) -> Any:
    return _llvm(builder, "fma", builder.fneg(a), b, minuend)


@_unary
def sqrt(builder: Any, square: Any) -> Any:
    """Exact for exact squares. It is 0 below 0, and NaN for infinity, which is an overflow.

    On AVX-512, Newton's method takes a quarter of the time of the instruction.
    """
    if AVX512:
        half, estimate = _constant(square, 0.5), _estimate(builder, "rsqrt", square)
        root, slope = builder.fmul(square, estimate), builder.fmul(half, estimate)
        for _ in range(2 * _is_double(square)):
            error = _minus_product(builder, half, root, slope)
            root, slope = (_llvm(builder, "fma", a, error, a) for a in (root, slope))
        root = _llvm(builder, "fma", _minus_product(builder, square, root, root), slope, root)
    else:
        root = builder.fadd(_llvm(builder, "sqrt", square), builder.fsub(square, square))
    zero = _constant(square, 0.0)
    return builder.select(builder.fcmp_ordered("<=", square, zero), zero, root)


@_unary
def reciprocal(builder: Any, divisor: Any) -> Any:
    """Of finite numbers but 0. On AVX-512, Newton's method is faster than a division."""
    one = _constant(divisor, 1.0)
    if not AVX512:
        return builder.fdiv(one, divisor)
    result = _estimate(builder, "rcp", divisor)
    for _ in range(1 + _is_double(divisor)):
        result = _llvm(
            builder, "fma", result, _minus_product(builder, one, divisor, result), result
        )
    return result


rough_inverse_root = _unary(lambda builder, a: _estimate(builder, "rsqrt", a))  # On AVX-512.
absolute = _unary(lambda builder, a: _llvm(builder, "fabs", a))
rint = _unary(lambda builder, a: _llvm(builder, "rint", a))


def _float_format(register: Any) -> tuple[Any, int, int]:
    """The integer register of the same size, the mantissa's bits and the exponent's bias."""
    size, mantissa, bias = (64, 52, 1023) if _is_double(register) else (32, 23, 127)
    return ir.VectorType(ir.IntType(size), register.type.count), mantissa, bias


@_unary
def exponent(builder: Any, a: Any) -> Any:
    """``floor(log2(a))`` for positive ``a``."""
    bits, mantissa, bias = _float_format(a)
    biased = builder.lshr(builder.bitcast(a, bits), bits([mantissa] * bits.count))
    return builder.sitofp(builder.sub(biased, bits([bias] * bits.count)), a.type)


@_unary
def two_to(builder: Any, power: Any) -> Any:
    """``2**power`` for a whole power; zero or infinity where that is out of range."""
    bits, mantissa, bias = _float_format(power)
    for keep_if, limit in (">", -bias), ("<", bias + 1):
        bound = _constant(power, float(limit))
        power = builder.select(builder.fcmp_ordered(keep_if, power, bound), power, bound)
    # Adding this leaves the biased exponent in the lowest bits.
    biased = builder.fadd(power, _constant(power, float(2**mantissa + bias)))
    shifted = builder.shl(builder.bitcast(biased, bits), bits([mantissa] * bits.count))
    return builder.bitcast(shifted, power.type)


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    result = _widest(mask, chosen, other)
    return result(mask, chosen, other), _lanewise(lambda builder, *each: builder.select(*each))


@intrinsic(prefer_literal=True)
def full(typing: Any, like: Any, value: Any, registers: Any) -> Any:
    """A number in every lane, in the precision of a view or a vector."""
    kind = VectorType(like.dtype, registers.literal_value)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = context.cast(builder, arguments[1], signature.args[1], kind.dtype)
        return cgutils.pack_array(builder, [splat(builder, number, kind.lanes)] * kind.registers)

    return kind(like, value, registers), lower


@intrinsic(prefer_literal=True)
def shifted(typing: Any, value: Any, count: Any) -> Any:
    """The first registers, and the value with the others moved up and zeros after them."""
    n = count.literal_value
    result = types.BaseTuple.from_types([VectorType(value.dtype, n), value])

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        registers = registers_of(builder, arguments[0])
        parts = registers[:n], registers[n:] + [_constant(registers[0], 0.0)] * n
        return context.make_tuple(builder, result, [cgutils.pack_array(builder, a) for a in parts])

    return result(value, count), lower


@intrinsic
def pushed(typing: Any, window: Any, value: Any) -> Any:
    """The window with its first registers dropped, and those of the value after its last."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old, new = (registers_of(builder, argument) for argument in arguments)
        return cgutils.pack_array(builder, old[len(new) :] + new)

    return window(window, value), lower


@intrinsic(prefer_literal=True)
def correlate(typing: Any, window: Any, weights: Any, lines: Any) -> Any:
    """``Σ_k weights[k][lane] · line[lane + k]``, for so many lines whose registers take turns."""
    count, lanes = lines.literal_value, window.lanes

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        registers, taps = (registers_of(builder, argument) for argument in arguments[:2])
        sums = [_constant(taps[0], 0.0)] * count
        for k, weight in enumerate(taps):
            for n in range(count):
                low, *later = registers[n::count][k // lanes :]
                values = shuffle(
                    builder, low, [*later, low][0], range(k % lanes, k % lanes + lanes)
                )
                product = builder.fmul(weight, values, flags=["contract"])
                sums[n] = builder.fadd(sums[n], product, flags=["contract"])
        return cgutils.pack_array(builder, sums)

    return VectorType(window.dtype, count)(window, weights, lines), lower


@intrinsic
def lane_numbers(typing: Any, like: Any) -> Any:
    kind = VectorType(like.dtype)

    def lower(context: Any, builder: Any, *_: Any) -> Any:
        register = ir.VectorType(context.get_value_type(kind.dtype), kind.lanes)
        return cgutils.pack_array(builder, [register(list(map(float, range(kind.lanes))))])

    return kind(like), lower


@intrinsic
def lanes_of(typing: Any, like: Any) -> Any:
    """How many values a register holds in the precision of a view or a vector."""
    lanes = VectorType(like.dtype).lanes
    return types.int64(like), lambda context, *_: context.get_constant(types.int64, lanes)


@intrinsic
def sum_lanes(typing: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, *others = registers_of(builder, arguments[0])
        for other in others:
            sums = builder.fadd(sums, other)
        while (half := sums.type.count // 2) > 0:
            sums = builder.fadd(
                *(shuffle(builder, sums, sums, range(k, k + half)) for k in (0, half))
            )
        return builder.extract_element(sums, I32(0))

    return value.dtype(value), lower
