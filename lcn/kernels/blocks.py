"""Explicit vectors for Numba kernels: the type and its arithmetic.

A block is ``ROWS`` rows, each one processor register wide, or a single such row. Blocks take
``+ - * /`` and comparisons, with each other and with scalars, and broadcast as NumPy's arrays do.
``views`` moves them to and from memory.

Numba's auto-vectorizer needs the window size at compile time. With blocks, one compiled kernel
serves every window and shape.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = numba.config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()

AVX512 = "+avx512f" in _FEATURES
REGISTER_BYTES = 64 if AVX512 else 32 if "+avx" in _FEATURES else 16
ROWS = 4

I32 = ir.IntType(32)


class Block(types.Type):
    def __init__(self, dtype: Any, width: int | None = None, rows: int = ROWS) -> None:
        self.dtype, self.rows = dtype, rows
        self.width = width or REGISTER_BYTES * 8 // dtype.bitwidth
        self.size = rows * self.width
        super().__init__(f"Block({dtype}, {rows}x{self.width})")


@register_model(Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: Block) -> None:
        element = manager.lookup(block.dtype).get_value_type()
        super().__init__(manager, block, ir.VectorType(element, block.size))


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))


def splat(builder: Any, scalar: Any, count: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return shuffle(builder, single, single, [0] * count)


def split_rows(builder: Any, block: Any) -> list[Any]:
    width = block.type.count // ROWS
    return [shuffle(builder, block, block, range(r * width, (r + 1) * width)) for r in range(ROWS)]


def join_rows(builder: Any, rows: list[Any]) -> Any:
    while len(rows) > 1:
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return rows[0]


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def suffix(vector: Any) -> str:
    return f"v{vector.type.count}{vector.type.element.intrinsic_name}"


def _common(*kinds: Any) -> Any:
    """The largest block among some operands, if there is one."""
    blocks = [kind for kind in kinds if isinstance(kind, Block)]
    return max(blocks, key=lambda block: block.size, default=None)


def _broadcast(context: Any, builder: Any, kinds: Any, values: Any, block: Block) -> list[Any]:
    return [
        join_rows(builder, [value] * (block.rows // kind.rows))
        if isinstance(kind, Block)
        else splat(builder, context.cast(builder, value, kind, block.dtype), block.size)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define_operator(function: Any, emit: Callable[..., Any], dtype: Any = None) -> None:
    @type_callable(function)
    def infer(context: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            block = _common(left, right)
            return block and Block(dtype or block.dtype, block.width, block.rows)

        return typer

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kinds = signature.args
        return emit(builder, *_broadcast(context, builder, kinds, arguments, _common(*kinds)))

    for operands in (Block, Block), (Block, types.Number), (types.Number, Block):
        lower_builtin(function, *operands)(lower)


def _define_arithmetic(instruction: str, *functions: Any) -> None:
    # Fused multiply-add is the only liberty taken: NaN and the order of sums are kept.
    for function in functions:
        _define_operator(
            function, lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
        )


def _define_comparison(symbol: str, function: Any) -> None:
    _define_operator(
        function, lambda builder, a, b: builder.fcmp_ordered(symbol, a, b), types.boolean
    )


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)
_define_comparison("<", operator.lt)
_define_comparison("<=", operator.le)
_define_comparison(">=", operator.ge)


def _elementwise(builder: Any, name: str, *operands: Any) -> Any:
    return call(builder, f"llvm.{name}.{suffix(operands[0])}", operands[0].type, *operands)


def _avx512(name: str, block: Block) -> str:
    return f"llvm.x86.avx512.{name}.{'ps' if block.dtype.bitwidth == 32 else 'pd'}.512"


def _estimate(builder: Any, name: str, block: Block, values: Any) -> Any:
    """AVX-512's estimate of a reciprocal or a reciprocal root, good to 14 bits."""
    name, every_lane = _avx512(f"{name}14", block), ir.IntType(block.width)(-1)
    rows = split_rows(builder, values)
    return join_rows(builder, [call(builder, name, a.type, a, a, every_lane) for a in rows])


def _less_product(builder: Any, minuend: Any, a: Any, b: Any) -> Any:
    return _elementwise(builder, "fma", builder.fneg(a), b, minuend)


@intrinsic
def sqrt(typing: Any, block: Any) -> Any:
    """Within a unit in the last place, and exact for exact squares.

    On AVX-512, Newton's method takes a quarter of the time of the instruction.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (square,) = arguments
        if not AVX512:
            return _elementwise(builder, "sqrt", square)
        half = square.type([0.5] * block.size)
        estimate = _estimate(builder, "rsqrt", block, square)
        root, slope = builder.fmul(square, estimate), builder.fmul(half, estimate)
        for _ in range(2 if block.dtype.bitwidth == 64 else 0):
            error = _less_product(builder, half, root, slope)
            root, slope = (_elementwise(builder, "fma", a, error, a) for a in (root, slope))
        root = _elementwise(builder, "fma", _less_product(builder, square, root, root), slope, root)
        # The steps fail for zero and infinity, which are their own roots.
        return builder.select(builder.fcmp_ordered("ord", root, root), root, square)

    return block(block), lower


@intrinsic
def reciprocal(typing: Any, block: Any) -> Any:
    """Within a unit in the last place. On AVX-512, Newton's method is faster than a division."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (divisor,) = arguments
        one = divisor.type([1.0] * block.size)
        if not AVX512:
            return builder.fdiv(one, divisor)
        result = estimate = _estimate(builder, "rcp", block, divisor)
        for _ in range(block.dtype.bitwidth // 32):
            error = _less_product(builder, one, divisor, result)
            result = _elementwise(builder, "fma", result, error, result)
        # The steps fail for zero and infinity, whose estimates are exact.
        return builder.select(builder.fcmp_ordered("ord", result, result), result, estimate)

    return block(block), lower


@intrinsic
def rough_inverse_root(typing: Any, block: Any) -> Any:
    """Good to 14 bits, on AVX-512."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _estimate(builder, "rsqrt", block, *arguments)

    return block(block), lower


@intrinsic
def rint(typing: Any, block: Any) -> Any:
    return block(block), lambda _, builder, __, arguments: _elementwise(builder, "rint", *arguments)


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    block = Block(_common(chosen, other).dtype, rows=_common(mask, chosen, other).rows)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(*_broadcast(context, builder, signature.args, arguments, block))

    return block(mask, chosen, other), lower


def _filled(rows: int) -> Any:
    def fill(typing: Any, like: Any, value: Any) -> Any:
        block = Block(like.dtype, rows=rows)

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _broadcast(context, builder, signature.args[1:], arguments[1:], block)[0]

        return block(like, value), lower

    return intrinsic(fill)


# A scalar in every lane, in the precision of a view or a block.
full, full_row = _filled(ROWS), _filled(1)


@intrinsic
def row_numbers(typing: Any, like: Any) -> Any:
    block = Block(like.dtype)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = [float(row) for row in range(ROWS) for _ in range(block.width)]
        return context.get_value_type(block)(numbers)

    return block(like), lower


@intrinsic
def rows_above(typing: Any, previous: Any, block: Any) -> Any:
    """The block one row higher, given the block above it."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = block.size - block.width
        return shuffle(builder, arguments[0], arguments[1], range(start, start + block.size))

    return block(block, block), lower


@intrinsic
def slide(typing: Any, left: Any, right: Any, columns: Any) -> Any:
    """The block that lies ``columns`` into two adjacent ones, on AVX-512."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lane = ir.IntType(left.dtype.bitwidth)
        kind = ir.VectorType(lane, left.width)
        counting = ir.ArrayType(lane, 2 * left.width)(list(range(2 * left.width)))
        table = context.insert_unique_const(builder.module, "lanes", counting)
        address = builder.bitcast(builder.gep(table, [I32(0), arguments[2]]), kind.as_pointer())
        order = builder.load(address, align=1, typ=kind)
        name = _avx512("vpermi2var", left)
        pairs = zip(*(split_rows(builder, block) for block in arguments[:2]), strict=True)
        return join_rows(builder, [call(builder, name, a.type, a, order, b) for a, b in pairs])

    return left(left, right, types.intp), lower


@intrinsic
def width_of(typing: Any, like: Any) -> Any:
    """The number of columns in a block of that precision, as a compile-time constant."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.intp, Block(like.dtype).width)

    return types.intp(like), lower


@intrinsic
def sum_rows(typing: Any, block: Any) -> Any:
    """The sum of the rows, as a single row."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, c, d = split_rows(builder, arguments[0])
        return builder.fadd(builder.fadd(a, b), builder.fadd(c, d))

    return Block(block.dtype, rows=1)(block), lower


@intrinsic
def row_totals(typing: Any, block: Any) -> Any:
    """The sum along each row, as a tuple."""
    totals = types.UniTuple(block.dtype, ROWS)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        while (count := sums.type.count) > ROWS:
            even, odd = (shuffle(builder, sums, sums, range(k, count, 2)) for k in (0, 1))
            sums = builder.fadd(even, odd)
        values = [builder.extract_element(sums, I32(row)) for row in range(ROWS)]
        return context.make_tuple(builder, totals, values)

    return totals(block), lower


def _float_format(block: Block) -> tuple[Any, int, int]:
    """The integer vector of the same size, the mantissa's bits and the exponent's bias."""
    mantissa, bias = {32: (23, 127), 64: (52, 1023)}[block.dtype.bitwidth]
    return ir.VectorType(ir.IntType(block.dtype.bitwidth), block.size), mantissa, bias


@intrinsic
def exponent(typing: Any, block: Any) -> Any:
    """``floor(log2(v))`` for positive ``v``."""
    bits, mantissa, bias = _float_format(block)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        biased = builder.lshr(builder.bitcast(arguments[0], bits), bits([mantissa] * bits.count))
        return builder.sitofp(builder.sub(biased, bits([bias] * bits.count)), arguments[0].type)

    return block(block), lower


@intrinsic
def two_to(typing: Any, block: Any) -> Any:
    """``2**n`` for whole ``n``; zero or infinity where that is out of range."""
    bits, mantissa, bias = _float_format(block)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (power,) = arguments
        for keep_if, limit in (">", -bias), ("<", bias + 1):
            bound = power.type([float(limit)] * bits.count)
            power = builder.select(builder.fcmp_ordered(keep_if, power, bound), power, bound)
        biased = builder.add(builder.fptosi(power, bits), bits([bias] * bits.count))
        return builder.bitcast(builder.shl(biased, bits([mantissa] * bits.count)), power.type)

    return block(block), lower
