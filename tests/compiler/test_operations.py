"""The table of operations, and the verifier's use of it."""

import pytest

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import OPERATIONS, constant, fold
from hetero.compiler.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64
from hetero.compiler.ir.verifier import verify


def one_statement(operation, operand_types, result_type):
    operands = tuple(ir.Input("x", each) for each in operand_types)
    return ir.Function("f", (), (ir.Assign(ir.Variable("y", result_type), operation, operands),))


def test_the_verifier_refuses_an_unknown_operation():
    with pytest.raises(AssertionError, match=r"(?s)not in the table.*bessel"):
        verify(one_statement("bessel", [FLOAT32], FLOAT32))


@pytest.mark.parametrize(
    ("operation", "right", "wrong"),
    [
        ("add", [INT32, INT32, INT32], [INT32, INT64, INT64]),
        ("add", [INT32.with_lanes(8), INT32, INT32.with_lanes(8)], [INT32, INT32]),
        ("exp", [FLOAT32, FLOAT32], [INT32, INT32]),
        ("less", [FLOAT64, FLOAT64, BOOL], [FLOAT64, FLOAT64, FLOAT64]),
        ("select", [BOOL, INT32, INT32, INT32], [INT32, INT32, INT32, INT32]),
        ("ldexp", [FLOAT64, INT32, FLOAT64], [FLOAT64, INT64, FLOAT64]),
        ("truncate", [FLOAT32, INT64], [FLOAT32, FLOAT64]),
        ("vector", [INT32, INT32, INT32.with_lanes(2)], [INT32, INT64, INT32.with_lanes(2)]),
    ],
)
def test_the_verifier_checks_types_against_the_row(operation, right, wrong):
    """Each list has the types of the operands, then that of the result."""
    verify(one_statement(operation, right[:-1], right[-1]))
    with pytest.raises(AssertionError, match="mixes types"):
        verify(one_statement(operation, wrong[:-1], wrong[-1]))


def test_one_constant_operand_folds_only_where_that_is_exact():
    integer, real, truth = (ir.Variable("x", each) for each in (INT32, FLOAT32, BOOL))
    zero, one = constant(0, INT32), constant(1, INT32)
    assert fold("subtract", (integer, zero), INT32) is integer
    assert fold("subtract", (zero, integer), INT32) is None
    assert fold("multiply", (zero, integer), INT32) == zero
    assert fold("multiply", (constant(0, FLOAT32), real), FLOAT32) is None
    assert fold("bitwise_and", (truth, constant(True, BOOL)), BOOL) is truth
    assert fold("bitwise_and", (integer, one), INT32) is None


def test_no_two_rows_give_one_python_function_for_the_same_kind():
    claims = [
        (function, kind)
        for row in OPERATIONS.values()
        for function in row.python
        for kind in row.kinds
    ]
    assert len(claims) == len(set(claims))
