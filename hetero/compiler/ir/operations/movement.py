"""The rows that move values between variables, types, SIMD lanes and GPU threads."""

from hetero.compiler.ir.operations.calculus import IS_LATE, one
from hetero.compiler.ir.operations.folding import fold_convert, fold_reinterpret, fold_select
from hetero.compiler.ir.operations.row import Operation

ROWS = (
    Operation("copy", "T -> T", cost=0, derivatives=(one,), opencl="{0}"),
    # `differentiate_as(x, like)` has the value of x and the derivative of `like`. Only the
    # translation for a gradient has it, and it is gone before code is generated.
    Operation("differentiate_as", "T, T -> T", "f", cost=0, derivatives=(None, one)),
    # The operands are the condition, the value if it is true, and the value if it is false.
    # Each side has its derivative only where it is chosen.
    Operation(
        "select", "bool, T, T -> T", fold=fold_select, is_narrowable=True,
        derivatives=(None, one, one),
        opencl="{0} ? {1} : {2}",
    ),

    # An integer wraps round to fit a narrower integer type. A float that becomes an integer is
    # rounded towards zero and clamped to the type's range, and NaN becomes 0.
    Operation(
        "convert", "any -> any",
        fold=fold_convert, polynomial=lambda value: value, is_narrowable=True,
        derivatives=(one,),
        opencl="({type}){0}",
    ),
    # This converts a float that is known to be in the range of the integer type.
    Operation("truncate", "T -> integer", "f", opencl="({type}){0}"),
    # This reads the same bits as another type of the same width.
    Operation(
        "reinterpret", "any -> any", fold=fold_reinterpret,
        derivatives="only the conversions of float16 use it, and they give their own derivative",
        opencl="as_{type}({0})",
    ),

    # `lane_numbers(step)` is the SIMD value 0, step, 2 * step, and so on.
    Operation("lane_numbers", "T -> T", "i"),
    # `any(mask)` says whether any lane of the mask is true.
    Operation("any", "bool -> bool", opencl="{0}"),
    # `first(mask, x)` is the value of x in the first lane where the mask is true.
    Operation("first", "bool, T -> T", opencl="{1}", derivatives=IS_LATE),
    # `vector(a, b)` interleaves its operands, as a0 b0 a1 b1. `part(v, 1)` takes b out again.
    Operation("vector", "T... -> T", derivatives=IS_LATE),
    Operation("part", "T, int64 -> T", derivatives=IS_LATE),
    # `columns(a, b)` joins its operands, as a0 a1 b0 b1. `column(v, 1)` takes b out again.
    Operation("columns", "T... -> T", derivatives=IS_LATE),
    Operation("column", "T, int64 -> T", derivatives=IS_LATE),

    # These read a GPU thread's place in the hardware's grid, on axis 0, 1 or 2 (x, y or z).
    Operation("local_id", "int32 -> int32", opencl="(int)get_local_id({0})"),
    Operation("group_id", "int32 -> int32", opencl="(int)get_group_id({0})"),
    Operation("group_size", "int32 -> int32", opencl="(int)get_local_size({0})"),
    Operation("group_count", "int32 -> int32", opencl="(int)get_num_groups({0})"),
    # `shuffle(lane, x)` is the value of x in another thread of the warp. Every thread of the
    # warp must run it at the same time.
    Operation("shuffle", "int32, T -> T", derivatives=IS_LATE),
)  # fmt: skip
