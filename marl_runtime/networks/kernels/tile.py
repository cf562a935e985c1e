"""The innermost loop of a matrix product: a tile of the result, summed in vector registers.

Numba's own vectoriser keeps the sums in memory, and is five times slower.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

_CHOSEN_FEATURES = vars(config)["CPU_FEATURES"]  # Empty for a generic processor, and None for this one.
_HAS_AVX512 = "+avx512f" in (get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES)
LANES = 16 if _HAS_AVX512 else 8
WIDE_ROWS, WIDE_VECTORS = 6, 4 if _HAS_AVX512 else 2
NARROW_ROWS = 8

_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_VECTOR, _LANE_NUMBERS = (
    ir.VectorType(_FLOAT, LANES),
    ir.Constant(ir.VectorType(_INT64, LANES), [*range(LANES)]),
)


def _splat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, LANES)(None))


def _call(builder: ir.IRBuilder, name: str, returns: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _tile(rows: int, vectors: int) -> Any:
    """`c = start + a @ panel`, for up to `rows` rows and `vectors * LANES` columns.

    Matrices are (address, row stride) in bytes, and `a` has a column stride too. The panel is packed.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        a, a_row, a_column, panel, start, start_row, c, c_row, depth, height, width = arguments

        def at(address: ir.Value, index: ir.Value, stride: ir.Value) -> ir.Value:
            return builder.add(address, builder.mul(index, stride))

        def vector_at(address: ir.Value, vector: int) -> ir.Value:
            return builder.inttoptr(builder.add(address, _INT64(4 * LANES * vector)), _VECTOR.as_pointer())

        # Rows past the edge repeat the last one, and columns past it are masked.
        last = builder.sub(height, _INT64(1))
        indices = [
            builder.select(builder.icmp_signed("<", _INT64(i), last), _INT64(i), last) for i in range(rows)
        ]
        left = [_splat(builder, builder.sub(width, _INT64(LANES * v))) for v in range(vectors)]
        masks = [builder.icmp_signed("<", _LANE_NUMBERS, columns) for columns in left]
        sums = {}
        for i, index in enumerate(indices):
            for v, mask in enumerate(masks):
                source = vector_at(at(start, index, start_row), v), _INT32(4), mask, _VECTOR(None)
                loaded = _call(builder, f"llvm.masked.load.v{LANES}f32.p0", _VECTOR, *source)
                sums[i, v] = cgutils.alloca_once_value(builder, loaded)
        with cgutils.for_range(builder, depth) as loop:
            row = at(panel, loop.index, _INT64(4 * LANES * vectors))
            right = [builder.load(vector_at(row, v), align=4) for v in range(vectors)]
            for i, index in enumerate(indices):
                address = at(at(a, index, a_row), loop.index, a_column)
                factor = _splat(builder, builder.load(builder.inttoptr(address, _FLOAT.as_pointer())))
                for v in range(vectors):
                    terms = factor, right[v], builder.load(sums[i, v])
                    builder.store(_call(builder, f"llvm.fmuladd.v{LANES}f32", _VECTOR, *terms), sums[i, v])
        for (i, v), total in sums.items():
            target = builder.load(total), vector_at(at(c, indices[i], c_row), v), _INT32(4), masks[v]
            _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *target)

    @intrinsic
    def tile(typer, a, a_row, a_column, panel, start, start_row, c, c_row, depth, height, width):  # type: ignore[no-untyped-def]
        return types.void(*[types.int64] * 11), generate

    return tile


wide_tile, narrow_tile = _tile(WIDE_ROWS, WIDE_VECTORS), _tile(NARROW_ROWS, 1)
