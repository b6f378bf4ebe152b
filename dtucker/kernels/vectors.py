"""Compiled operations on single rows of padded matrices, which Numba would not vectorise at such lengths."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dtucker.kernels.compiling import VECTOR_BYTES


def _lanes(context: Any, matrix: Any) -> Any:
    scalar = context.get_data_type(matrix.dtype)
    return ir.VectorType(scalar, VECTOR_BYTES // context.get_abi_sizeof(scalar))


def _each_vector(
    context: Any, builder: Any, signature: Any, arguments: Any, body: Callable[[Any, Any], None]
) -> None:
    """Emit `body` on the addresses of each vector of `a[i]` and `b[j]`, for the arguments `a, i, b, j`."""
    vector, starts = _lanes(context, signature.args[0]), []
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
    """`a[i] = b[j]`, for contiguous matrices of one `padded` width."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def body(target: Any, source: Any) -> None:
            builder.store(builder.load(source, align=1), target, align=1)

        _each_vector(context, builder, signature, arguments, body)

    return types.void(a, types.intp, b, types.intp), emit


@intrinsic
def add_row(_: Any, a: Any, i: Any, b: Any, j: Any, scale: Any) -> Any:
    """`a[i] += scale · b[j]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _lanes(context, a)
        zero, first_lane = ir.Constant(vector, None), ir.VectorType(ir.IntType(32), vector.count)(None)
        factor = builder.insert_element(zero, arguments[4], ir.IntType(32)(0))
        factor = builder.shuffle_vector(factor, zero, first_lane)

        def body(target: Any, source: Any) -> None:
            term = builder.fmul(factor, builder.load(source, align=1), flags=["contract"])
            builder.store(
                builder.fadd(builder.load(target, align=1), term, flags=["contract"]), target, align=1
            )

        _each_vector(context, builder, signature, arguments, body)

    return types.void(a, types.intp, b, types.intp, a.dtype), emit


@intrinsic
def dot_rows(_: Any, a: Any, i: Any, b: Any, j: Any) -> Any:
    """`a[i] · b[j]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _lanes(context, a)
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
