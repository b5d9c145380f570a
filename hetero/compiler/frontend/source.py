"""Finds the syntax tree of a function, and makes sure it is the one that Python imported.

A file may be edited after its import. So its text is remembered when a kernel is defined, and
any text is trusted only if it compiles to the function's own bytecode.
"""

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

from hetero.compiler.frontend.values import Refusal

# Every version seen of each file, oldest first.
_texts: dict[str, list[str]] = {}

_WITH_MEANINGFUL_ARGUMENT = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree}
_OPERATORS = ("BINARY_", "COMPARE_", "UNARY_")


class Definition(NamedTuple):
    node: ast.FunctionDef | ast.Lambda
    lines: list[str]


def remember(function: FunctionType) -> dict[str, list[str]]:
    """Keep the text of the files of `function` and its helpers, and return it."""
    functions = {each.__code__.co_filename: each for each in _with_helpers(function, set())}
    return {filename: _read(each) for filename, each in functions.items()}


def adopt(function: FunctionType, texts: dict[str, list[str]]) -> None:
    """Give an unpickled function what `remember` returned for it in another process."""
    for each in _with_helpers(function, set()):
        for filename, text in ((name, text) for name in texts for text in texts[name]):
            if not _read(each) and _find(text, each.__code__):
                _keep(filename, text)
                each.__code__ = each.__code__.replace(co_filename=filename)  # pickling drops it
            elif filename == each.__code__.co_filename:
                _keep(filename, text)


def _keep(filename: str, text: str) -> None:
    if text not in (known := _texts.setdefault(filename, [])):
        known.append(text)


def definition(function: FunctionType) -> Definition:
    code = function.__code__
    versions = _read(function)
    for text in versions:
        if found := _find(text, code):
            return found
    if versions:
        raise Refusal(
            f"the source of `{code.co_name}` in {code.co_filename} has changed since Python "
            "imported it. Reload the module, or restart Python."
        )
    raise Refusal(
        f"Python kept no source for `{code.co_name}`, as happens with exec(), `python -c` and "
        "the plain prompt. Define it in a file or a notebook."
    )


def _read(function: FunctionType) -> list[str]:
    filename = function.__code__.co_filename
    linecache.checkcache(filename)
    if text := "".join(linecache.getlines(filename, function.__globals__)):
        _keep(filename, text)
    return _texts.get(filename, [])


def _with_helpers(value: object, seen: set[int]) -> Iterator[FunctionType]:
    if isinstance(value, tuple):
        for item in value:
            yield from _with_helpers(item, seen)
    elif isinstance(value, FunctionType) and id(value) not in seen:
        seen.add(id(value))
        if str(value.__module__).partition(".")[0] != "numpy":
            yield value
            yield from _with_helpers(tuple(_mentioned(value)), seen)


def _mentioned(function: FunctionType) -> list[object]:
    names = function.__code__.co_names
    found = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    for value in found:  # grows as it goes, to follow `package.module.helper`
        if isinstance(value, ModuleType) and value.__name__ not in ("hetero", "numpy"):
            members = [vars(value).get(name) for name in names]
            found += [each for each in members if not any(each is old for old in found)]
    return [*found, *(function.__defaults__ or ())]


@lru_cache(maxsize=32)
def _index(text: str) -> tuple[list[ast.FunctionDef | ast.Lambda], list[CodeType], list[str]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them at import
            tree = ast.parse(text)
            module = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return [], [], []
    codes = [module]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]
    return nodes, codes, text.split("\n")


def _find(text: str, code: CodeType) -> Definition | None:
    nodes, codes, lines = _index(text)
    place = (code.co_name, code.co_firstlineno)
    for twin in codes:
        if (twin.co_name, twin.co_firstlineno) == place and _same_code(twin, code):
            # The walk meets outer lambdas first, and the innermost that fits is the one.
            for node in reversed(nodes):
                if _place(node) == place and _contains(node, twin):
                    return Definition(node, lines)
    return None


def _place(node: ast.FunctionDef | ast.Lambda) -> tuple[str, int]:
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    return node.name, min([node.lineno, *(each.lineno for each in node.decorator_list)])


def _contains(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    """Tells apart lambdas that share a line."""
    if isinstance(node, ast.FunctionDef):
        return True
    first = (node.lineno, node.col_offset)
    last = (node.end_lineno or 0, node.end_col_offset or 0)
    spans = code.co_positions()
    return all(first <= (line or 0, start or 0) < last for line, _, start, stop in spans if stop)


def _same_code(twin: CodeType, code: CodeType) -> bool:
    if twin == code:
        return True
    if "@pytest_ar" in code.co_names:  # pytest has rewritten its asserts beyond comparing
        return twin.co_argcount == code.co_argcount
    return _fingerprint(twin) == _fingerprint(code)


def _fingerprint(code: CodeType) -> list[object]:
    """What the code computes, less details that depend on how much was compiled along with it."""
    marks: list[object] = [code.co_varnames]
    for step in dis.get_instructions(code):
        if step.opcode in _WITH_MEANINGFUL_ARGUMENT or step.opname.startswith(_OPERATORS):
            marks.append(repr(step.argval) if not isinstance(step.argval, CodeType) else "code")
        if step.opname.startswith(("UNARY_", "POP_JUMP", "JUMP", "RETURN")):
            marks.append(step.opname)
    return marks
