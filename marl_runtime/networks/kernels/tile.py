"""The innermost loops, in LLVM's own vectors. Numba's vectoriser keeps sums in memory, and is 5x slower."""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features

_CHOSEN_FEATURES = vars(config)["CPU_FEATURES"]  # Empty for a generic processor, and None for this one.
HAS_AVX512 = "+avx512f" in (get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES)
LANES = 16 if HAS_AVX512 else 8
WIDE_ROWS, WIDE_VECTORS = 6, 4 if HAS_AVX512 else 2
NARROW_ROWS = BLOCK = 8

_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_VECTOR, _LANE_NUMBERS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT64, LANES)([*range(LANES)])
_intrinsic: Any = numba.extending.intrinsic


def _splat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, LANES)(None))


def _call(builder: ir.IRBuilder, name: str, returns: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _at(builder: ir.IRBuilder, address: ir.Value, row: ir.Value, stride: ir.Value, kind: ir.Type) -> ir.Value:
    return builder.inttoptr(builder.add(address, builder.mul(row, stride)), kind.as_pointer())


def _store_some(builder: ir.IRBuilder, rows: list[tuple[ir.Value, ir.Value]], width: ir.Value) -> None:
    """The first `width` lanes of each vector. Before AVX-512, a masked store is slower than single ones."""
    with builder.if_else(builder.icmp_signed(">=", width, _INT64(LANES))) as (whole, partly):
        with whole:
            for vector, target in rows:
                builder.store(vector, target, align=4)
        with partly:
            if HAS_AVX512:
                mask = builder.icmp_signed("<", _LANE_NUMBERS, _splat(builder, width))
                for row in rows:
                    _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *row, _INT32(4), mask)
                return
            pairs = [(cgutils.alloca_once_value(builder, vector), target) for vector, target in rows]
            with cgutils.for_range(builder, width) as loop:
                for pair in pairs:
                    source, target = (
                        builder.gep(builder.bitcast(each, _FLOAT.as_pointer()), [loop.index]) for each in pair
                    )
                    builder.store(builder.load(source), target)


def _tile(rows: int, vectors: int) -> Any:
    """`c = start + a @ b`, for up to `rows` rows of `vectors` whole vectors, or of `width` lanes of one.

    Matrices are (address, row stride) in bytes, and `a` has a column stride too. `b` has whole vectors.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        a, a_row, a_column, b, b_row, start, start_row, c, c_row, depth, height, width = arguments

        def vector_at(address: ir.Value, row: ir.Value, stride: ir.Value, vector: int) -> ir.Value:
            return builder.gep(_at(builder, address, row, stride, _VECTOR), [_INT64(vector)])

        def load_start(source: ir.Value) -> ir.Value:
            if vectors > 1:
                return builder.load(source, align=4)
            mask = builder.icmp_signed("<", _LANE_NUMBERS, _splat(builder, width))
            name = f"llvm.masked.load.v{LANES}f32.p0"
            return _call(builder, name, _VECTOR, source, _INT32(4), mask, _VECTOR(None))

        # Rows past the edge repeat the last one.
        last = builder.sub(height, _INT64(1))
        indices = [
            builder.select(builder.icmp_signed("<", _INT64(i), last), _INT64(i), last) for i in range(rows)
        ]
        sums = {
            (i, v): cgutils.alloca_once_value(builder, load_start(vector_at(start, index, start_row, v)))
            for i, index in enumerate(indices)
            for v in range(vectors)
        }
        lefts = [builder.add(a, builder.mul(index, a_row)) for index in indices]
        with cgutils.for_range(builder, depth) as loop:
            right = [builder.load(vector_at(b, loop.index, b_row, v), align=4) for v in range(vectors)]
            for i, left in enumerate(lefts):
                factor = _splat(builder, builder.load(_at(builder, left, loop.index, a_column, _FLOAT)))
                for v in range(vectors):
                    terms = factor, right[v], builder.load(sums[i, v])
                    builder.store(_call(builder, f"llvm.fmuladd.v{LANES}f32", _VECTOR, *terms), sums[i, v])
        results = [(builder.load(x), vector_at(c, indices[i], c_row, v)) for (i, v), x in sums.items()]
        _store_some(builder, results, width if vectors == 1 else _INT64(LANES))

    @_intrinsic
    def tile(typer, a, a_row, a_column, b, b_row, start, start_row, c, c_row, depth, height, width):  # type: ignore[no-untyped-def]
        return types.void(*[types.int64] * 12), generate

    return tile


wide_tile, narrow_tile = _tile(WIDE_ROWS, WIDE_VECTORS), _tile(NARROW_ROWS, 1)


@_intrinsic
def transpose_block(typer: Any, source: Any, source_row: Any, target: Any, target_row: Any) -> Any:
    """`BLOCK` by `BLOCK` numbers, between two (address, row stride)."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        source, source_row, target, target_row = arguments
        kind, half = ir.VectorType(_FLOAT, BLOCK), BLOCK // 2
        rows = [
            builder.load(_at(builder, source, _INT64(i), source_row, kind), align=4) for i in range(BLOCK)
        ]
        orders = [[first + i // 2 + i % 2 * BLOCK for i in range(BLOCK)] for first in (0, half)]
        for _ in range(half.bit_length()):  # Each round interleaves the upper rows with the lower.
            rows = [
                builder.shuffle_vector(rows[i], rows[i + half], ir.VectorType(_INT32, BLOCK)(order))
                for i in range(half)
                for order in orders
            ]
        for i, row in enumerate(rows):
            builder.store(row, _at(builder, target, _INT64(i), target_row, kind), align=4)

    return types.void(*[types.int64] * 4), generate


def _array_at(dtype: Any) -> Any:
    @_intrinsic
    def array_at(typer: Any, address: Any, shape: Any) -> Any:
        kind, sizes = types.Array(dtype, len(shape), "C"), types.UniTuple(types.int64, len(shape))

        def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
            pointer = builder.inttoptr(arguments[0], context.get_data_type(dtype).as_pointer())
            inner = kind(types.CPointer(dtype), sizes)
            return context.compile_internal(builder, _wrap, inner, [pointer, arguments[1]])

        return kind(types.int64, sizes), generate

    return array_at


def _wrap(pointer: Any, shape: Any) -> Any:
    return numba.carray(pointer, shape)


floats_at, flags_at = _array_at(types.float32), _array_at(types.uint8)
"""The array of some shape at an address."""


@_intrinsic
def add_freely(typer: Any, total: Any, term: Any) -> Any:
    """A sum that the compiler may take in any fixed order, and so in vectors."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments, flags=("reassoc", "nsz", "contract"))

    return types.float32(types.float32, types.float32), generate
