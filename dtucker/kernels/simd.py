"""A compiled product of small matrices that keeps its tile of the result in vector registers.

At Tucker ranks BLAS spends a third of its time repacking operands that are already in cache, and Numba
does not hold a tile in registers by itself. So the tile is written in LLVM's portable vector operations.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dtucker.algebra.products import Array
from dtucker.kernels.compiling import VECTOR_BYTES, compiled

# Twelve accumulators, two operand vectors and a broadcast fill the sixteen registers of AVX2.
TILE_ROWS, TILE_VECTORS = 6, 2


def _vector_type(context: Any, matrix: Any) -> Any:
    """Return the LLVM type of one vector of a matrix's entries."""
    scalar = context.get_data_type(matrix.dtype)
    return ir.VectorType(scalar, VECTOR_BYTES // context.get_abi_sizeof(scalar))


def _broadcast(builder: Any, value: Any, vector: Any) -> Any:
    """Emit a vector that has `value` in every lane."""
    zero, first_lane = vector(None), ir.VectorType(ir.IntType(32), vector.count)(None)
    return builder.shuffle_vector(builder.insert_element(zero, value, ir.IntType(32)(0)), zero, first_lane)


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any, rows: int, vectors: int) -> None:
    """Emit `c[i:i+rows, j:j+vectors·lanes] (+)= a[i:i+rows] @ b[:, j:j+vectors·lanes]`."""
    c, a, b = (context.make_array(signature.args[n])(context, builder, arguments[n]) for n in range(3))
    i, j, add = arguments[3:]
    vector = _vector_type(context, signature.args[0])
    scalar, lanes, zero = vector.element, vector.count, vector(None)
    size = VECTOR_BYTES // lanes

    def address(array: Any, row: Any, column: Any, kind: Any) -> Any:
        down, across = cgutils.unpack_tuple(builder, array.strides)
        start = builder.bitcast(array.data, ir.IntType(8).as_pointer())
        step = builder.add(builder.mul(row, down), builder.mul(column, across))
        return builder.bitcast(builder.gep(start, [step]), kind.as_pointer())

    row_indices = [builder.add(i, i.type(row)) for row in range(rows)]
    column_indices = [builder.add(j, j.type(n * lanes)) for n in range(vectors)]
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in column_indices] for _ in row_indices]
    with cgutils.for_range(builder, cgutils.unpack_tuple(builder, a.shape)[1]) as loop:
        right = [builder.load(address(b, loop.index, n, vector), align=size) for n in column_indices]
        for row, row_sums in zip(row_indices, sums, strict=True):
            left = _broadcast(builder, builder.load(address(a, row, loop.index, scalar)), vector)
            for operand, total in zip(right, row_sums, strict=True):
                product = builder.fmul(left, operand, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
    cells = [
        (address(c, row, column, vector), total)
        for row, row_sums in zip(row_indices, sums, strict=True)
        for column, total in zip(column_indices, row_sums, strict=True)
    ]
    with builder.if_then(add):
        for target, total in cells:
            builder.store(builder.fadd(builder.load(total), builder.load(target, align=size)), total)
    for target, total in cells:
        builder.store(builder.load(total), target, align=size)


@intrinsic
def _tile(_: Any, c: Any, a: Any, b: Any, i: Any, j: Any, add: Any, rows: Any, vectors: Any) -> Any:
    """Compute one register tile of `product`, with a variant for each size up to the full one."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        height, width = arguments[6:]
        done = builder.append_basic_block()
        variant = builder.switch(builder.add(builder.mul(width, width.type(TILE_ROWS)), height), done)
        for vector_count in range(1, TILE_VECTORS + 1):
            for row_count in range(1, TILE_ROWS + 1):
                block = builder.append_basic_block()
                variant.add_case(vector_count * TILE_ROWS + row_count, block)
                builder.position_at_end(block)
                _emit_tile(context, builder, signature, arguments[:6], row_count, vector_count)
                builder.branch(done)
        builder.position_at_end(done)

    return types.void(c, a, b, types.intp, types.intp, types.boolean, types.intp, types.intp), emit


@compiled(error_model="numpy")
def padded(count: int, itemsize: int) -> int:
    """Round `count` up to a whole number of vectors."""
    lanes = VECTOR_BYTES // itemsize
    return (count + lanes - 1) // lanes * lanes


@compiled(error_model="numpy")
def product(c: Array, a: Array, b: Array, add: bool) -> None:
    """Compute `c = a @ b`, or `c += a @ b`, for the rows of `a` and the columns of `b`.

    The rows of `b` and `c` are contiguous and their length is `padded`; `a` may have any strides.
    """
    lanes = VECTOR_BYTES // c.itemsize
    height, width = a.shape[0], b.shape[1] // lanes
    for vector in range(0, width, TILE_VECTORS):
        for row in range(0, height, TILE_ROWS):
            rows, vectors = min(TILE_ROWS, height - row), min(TILE_VECTORS, width - vector)
            _tile(c, a, b, row, vector * lanes, add, rows, vectors)  # type: ignore[call-arg]


def _each_vector(
    context: Any, builder: Any, signature: Any, arguments: Any, body: Callable[[Any, Any], None]
) -> None:
    """Emit `body` on the addresses of each vector of `a[i]` and `b[j]`, for the arguments `a, i, b, j`."""
    vector, starts = _vector_type(context, signature.args[0]), []
    for n in (0, 2):
        matrix = context.make_array(signature.args[n])(context, builder, arguments[n])
        width = cgutils.unpack_tuple(builder, matrix.shape)[1]
        start = builder.gep(matrix.data, [builder.mul(arguments[n + 1], width)])
        starts.append(builder.bitcast(start, vector.as_pointer()))
    # Most rows are one vector or two, for which the overhead of a loop would be most of the cost.
    count = builder.udiv(width, width.type(vector.count))
    body(*starts)
    with builder.if_then(builder.icmp_unsigned(">", count, count.type(1))):
        body(*(builder.gep(start, [count.type(1)]) for start in starts))
        with (
            builder.if_then(builder.icmp_unsigned(">", count, count.type(2)), likely=False),
            cgutils.for_range(builder, count, start=count.type(2)) as loop,
        ):
            body(*(builder.gep(start, [loop.index]) for start in starts))


@intrinsic
def copy_row(_: Any, a: Any, i: Any, b: Any, j: Any) -> Any:
    """Set `a[i] = b[j]`, for contiguous matrices of one `padded` width."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def body(target: Any, source: Any) -> None:
            builder.store(builder.load(source, align=1), target, align=1)

        _each_vector(context, builder, signature, arguments, body)

    return types.void(a, types.intp, b, types.intp), emit


@intrinsic
def add_row(_: Any, a: Any, i: Any, b: Any, j: Any, scale: Any) -> Any:
    """Add `scale · b[j]` to `a[i]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        factor = _broadcast(builder, arguments[4], _vector_type(context, a))

        def body(target: Any, source: Any) -> None:
            term = builder.fmul(factor, builder.load(source, align=1), flags=["contract"])
            builder.store(
                builder.fadd(builder.load(target, align=1), term, flags=["contract"]), target, align=1
            )

        _each_vector(context, builder, signature, arguments, body)

    return types.void(a, types.intp, b, types.intp, a.dtype), emit


@intrinsic
def dot_rows(_: Any, a: Any, i: Any, b: Any, j: Any) -> Any:
    """Return the inner product of `a[i]` and `b[j]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _vector_type(context, a)
        total = cgutils.alloca_once_value(builder, ir.Constant(vector, None))

        def body(left: Any, right: Any) -> None:
            term = builder.fmul(builder.load(left, align=1), builder.load(right, align=1), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)

        _each_vector(context, builder, signature, arguments, body)
        sums, count = builder.load(total), vector.count
        while count := count // 2:
            lanes = ir.VectorType(ir.IntType(32), count)
            halves = (lanes(list(range(start, start + count))) for start in (0, count))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, half) for half in halves))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return a.dtype(a, types.intp, b, types.intp), emit
