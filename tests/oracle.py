"""Runs a kernel's own function as plain Python on NumPy scalars, with the documented departures.

It shares no code with the compiler. Joins are not modelled: a variable keeps whichever type it was
given, so kernels in which that matters are tested against values written out by hand.
"""

import ast
import builtins
import cmath
import functools
import inspect
import math
import operator
import textwrap
from types import FunctionType, ModuleType, SimpleNamespace
from unittest import mock

import numpy as np

import hetero as ht

OPERATORS = {
    "Add": operator.add, "Sub": operator.sub, "Mult": operator.mul, "Div": operator.truediv,
    "FloorDiv": operator.floordiv, "Mod": operator.mod, "Pow": operator.pow,
    "LShift": operator.lshift, "RShift": operator.rshift, "BitAnd": operator.and_,
    "BitOr": operator.or_, "MatMult": operator.matmul,
    "BitXor": operator.xor, "USub": operator.neg, "UAdd": operator.pos,
    "Invert": lambda x: ~(int(x) if type(x) is bool else x), "Not": operator.not_,
}  # fmt: skip


def run(function, shape, *arguments):
    launch = SimpleNamespace(id=None)

    own = {
        ht.global_id: lambda axis=None: on_axis(launch.id, axis),
        ht.global_size: lambda axis=None: on_axis(shape, axis),
        ht.private_array: lambda shape, dtype: np.zeros(shape, dtype).view(_Array),
    }
    plain = Translation(own)
    function, arguments = plain.of(function), plain.of(arguments)
    with np.errstate(all="ignore"):
        for launch.id in np.ndindex(shape):
            function(*arguments)


def run_unchanged(function, shape, *arguments):
    """Like `run`, but with no departures: Python itself runs the function as it is."""
    launch = SimpleNamespace(id=None)
    own = {
        "global_id": lambda axis=None: on_axis(launch.id, axis),
        "global_size": lambda axis=None: on_axis(shape, axis),
        "private_array": np.zeros,
        "atomic_add": np.add.at,
    }
    with np.errstate(all="ignore"), mock.patch.multiple(ht, **own):
        for launch.id in np.ndindex(shape):
            function(*arguments)


def on_axis(values, axis):
    return values[axis] if axis is not None else values[0] if len(values) == 1 else values


def is_python(x):
    return not isinstance(x, np.generic)


def cast(x, dtype):
    """Integers wrap; floats truncate and saturate, and NaN gives 0."""
    dtype, x = np.dtype(dtype), _number(x)
    if np.ndim(x):
        return np.array([cast(each, dtype) for each in x], dtype)
    if dtype.kind not in "iu":
        return dtype.type(x)
    limits = np.iinfo(dtype)
    if isinstance(x, float | np.floating):
        return dtype.type(0 if x != x else max(limits.min, min(float(x), limits.max)))
    return dtype.type((int(x) - limits.min) % 2**limits.bits + limits.min)


def operate(name, *operands):
    operands = list(map(_number, operands))
    if isinstance(operands[0], tuple) or name == "Not" or any(map(np.ndim, operands)):
        return OPERATORS[name](*operands)
    among_python = all(map(is_python, operands))
    if among_python:
        if name in ("BitAnd", "BitOr", "BitXor") and {type(x) for x in operands} == {bool}:
            return OPERATORS[name](*operands)
        if any(isinstance(x, int) and x >= 2**63 for x in operands):
            return OPERATORS[name](*operands)
        operands = [np.array(+x)[()] for x in operands]
    if name == "Pow" and np.result_type(*operands).kind in "iu" and operands[1] < 0:
        base, exponent = operands
        result = np.result_type(*operands).type(
            int(base) ** (int(exponent) & 1) * (abs(int(base)) == 1)
        )
    else:
        result = OPERATORS[name](*operands)
    return result.item() if among_python else result


def _updated(old, new):
    """`row += x` changes the row itself."""
    if not isinstance(old, np.ndarray):
        return new
    old[...] = new
    return old


def _number(x):
    return x[()] if isinstance(x, np.ndarray) and x.ndim == 0 else x


def _extreme(pick):
    def extreme(*values):
        values = list(values[0] if len(values) == 1 else values)
        best = values[0]
        for value in values[1:]:
            pair = (best, value)
            dtype, best = np.result_type(*pair), pick(pair)
            if all(map(is_python, pair)):
                best = cast(best, dtype).item()
            elif dtype.kind in "iu" and any(type(x) is int for x in pair):
                best = int(best)
            else:
                best = cast(best, dtype)
        return best

    return extreme


def _float_function(function, otherwise=None, kind=float):
    """Keeps the float type; integers give float64, and Python numbers a Python float."""

    def apply(*values):
        if any(map(np.ndim, values)):
            return np.array(list(map(apply, *np.broadcast_arrays(*values))))
        dtype = np.result_type(*values, kind())
        wide = [np.result_type(dtype, np.float64).type(dtype.type(x)) for x in values]
        try:
            result = function(*wide)
        except (ValueError, OverflowError):
            result = otherwise(*wide)

        def narrowed(x):
            if not isinstance(x, float | complex):
                return x
            x = (dtype if isinstance(x, complex) else np.finfo(dtype).dtype).type(x)
            return x.item() if all(map(is_python, values)) else x

        return tuple(map(narrowed, result)) if isinstance(result, tuple) else narrowed(result)

    return apply


def _whole(ufunc):
    return lambda x: int(cast(ufunc(x) if isinstance(x, float | np.floating) else x, np.int64))


def _departures():
    table = {min: _extreme(min), max: _extreme(max), int: _whole(np.trunc)}
    table[round] = lambda x, digits=None: _whole(np.rint)(x) if digits is None else round(x, digits)
    table[divmod] = lambda a, b: (operate("FloorDiv", a, b), operate("Mod", a, b))
    table[abs] = lambda x: abs(np.int64(x)).item() if type(x) is int else abs(x)
    table |= {getattr(math, name): _whole(getattr(np, name)) for name in ("floor", "ceil", "trunc")}
    table |= {kind: lambda x, kind=kind: cast(x, kind) for kind in set(np.sctypeDict.values())}
    names = (
        "exp exp2 expm1 log2 log10 log1p sqrt cbrt sin cos tan asin acos atan atan2 sinh cosh tanh"
    )
    for name in (
        *names.split(),
        *"asinh acosh atanh pow hypot fmod copysign fabs degrees radians".split(),
    ):
        ufunc = getattr(np, name)
        table[getattr(math, name)] = _float_function(operator.pow if name == "pow" else ufunc)
        if name not in ("pow", "fmod"):
            table[ufunc] = _float_function(ufunc)
        if hasattr(cmath, name):
            table[getattr(cmath, name)] = _float_function(ufunc, kind=complex)
    table[np.log] = _float_function(np.log)
    for module, kind in ((math, float), (cmath, complex)):
        log = _float_function(np.log, kind=kind)
        table[module.log] = lambda x, base=None, log=log: (
            log(x) if base is None else operate("Div", log(x), log(base))
        )
    for function in (
        math.erf,
        math.erfc,
        math.gamma,
        math.lgamma,
        math.modf,
        math.frexp,
        math.remainder,
    ):
        table[function] = _float_function(function, lambda *values: math.nan)
    return table


DEPARTURES = _departures()


class _Array(np.ndarray):
    def __setitem__(self, index, value):
        super().__setitem__(index, cast(value, self.dtype))


class _Module:
    def __init__(self, module, translate):
        self._module, self._translate = module, translate

    def __getattr__(self, name):
        return self._translate(getattr(self._module, name))


class Translation:
    def __init__(self, own):
        self.departures = DEPARTURES | own

    def of(self, value):
        if isinstance(value, np.ndarray):
            return value.view(_Array)
        if isinstance(value, tuple):
            return getattr(type(value), "_make", tuple)(map(self.of, value))
        if isinstance(value, ModuleType):
            return _Module(value, self.of)
        if (
            isinstance(value, FunctionType)
            and value not in self.departures
            and not value.__module__.startswith(("numpy", "hetero"))
        ):
            return self._function(value)
        return value

    def call(self, function, /, *arguments, **keywords):
        return self.departures.get(function, function)(*arguments, **keywords)

    def _function(self, function):
        code, names = _rewritten(function.__code__.co_filename, function.__code__)
        cells = zip(function.__code__.co_freevars, function.__closure__ or ())
        seen = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
        seen |= {name: cell.cell_contents for name, cell in cells}
        namespace = {name: self.of(value) for name, value in seen.items()}
        namespace["updated_"] = _updated
        namespace |= {"__builtins__": builtins, "operate_": operate, "call_": self.call}
        exec(code, namespace)
        return namespace[function.__name__]


@functools.cache
def _rewritten(filename, code):
    """The new code of a function, and the names in it. Equal code may come from two files."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    tree.body[0].decorator_list = []
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return compile(ast.fix_missing_locations(_Rewriting().visit(tree)), "<oracle>", "exec"), names


class _Rewriting(ast.NodeTransformer):
    def _operate(self, op, *operands):
        return ast.Call(
            ast.Name("operate_", ast.Load()), [ast.Constant(type(op).__name__), *operands], []
        )

    def visit_Call(self, node):
        self.generic_visit(node)
        return ast.Call(ast.Name("call_", ast.Load()), [node.func, *node.args], node.keywords)

    def visit_BinOp(self, node):
        self.generic_visit(node)
        return self._operate(node.op, node.left, node.right)

    def visit_UnaryOp(self, node):
        self.generic_visit(node)
        return self._operate(node.op, node.operand)

    def visit_AugAssign(self, node):
        old = ast.parse(ast.unparse(node.target), mode="eval").body
        new = ast.BinOp(old, node.op, node.value)
        if isinstance(node.target, ast.Name):
            new = ast.Call(ast.Name("updated_", ast.Load()), [old, new], [])
        return self.visit(ast.Assign([node.target], new))
