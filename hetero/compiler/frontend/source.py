"""Finds the syntax tree of a function, and makes sure that it is the one Python imported.

A file may be edited after it is imported. So its text is remembered when a kernel is defined, and a
text is trusted only if it compiles to the function's own bytecode.
"""

import ast
import dis
import enum
import linecache
import operator
import warnings
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

from hetero.compiler import composites
from hetero.compiler.frontend import captures, history
from hetero.compiler.signature import MOST_ITEMS

# Every version seen of each file, oldest first.
_texts: dict[str, list[str]] = {}

# Bytecode is compared without these instructions. Whether Python emits them depends on what else it
# compiles along with a function.
_PADDING = ("NOP", "EXTENDED_ARG", "PUSH_NULL", "PRECALL")
_SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR"}


class MissingSourceError(LookupError):
    """No text is known that compiles to the function's bytecode."""


class FunctionSource(NamedTuple):
    node: ast.FunctionDef | ast.Lambda
    lines: list[str]


class _Index(NamedTuple):
    """The syntax trees and code objects of all the functions in one version of a file."""

    nodes: dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]]  # by name and first line
    codes: dict[str, list[CodeType]]  # by name
    lines: list[str]


def remember(function: object) -> dict[str, list[str]]:
    """Keep the text of the files that define a function or an object's methods, with helpers."""
    functions = {each.__code__.co_filename: each for each in _with_helpers(function)}
    return {filename: versions(each) for filename, each in functions.items()}


def adopt(function: object, texts: dict[str, list[str]]) -> None:
    """Make the source of an unpickled function known. `texts` is what `remember` returned."""
    for each in _with_helpers(function):
        for filename, text in ((name, text) for name in texts for text in texts[name]):
            if not versions(each) and _find(text, each.__code__, _same_in_place):
                _keep(filename, text)
                # Pickling lost the file's name.
                each.__code__ = each.__code__.replace(co_filename=filename)
            elif filename == each.__code__.co_filename:
                _keep(filename, text)


def _keep(filename: str, text: str) -> None:
    if text not in (known := _texts.setdefault(filename, [])):
        known.append(text)


def definition(function: FunctionType) -> FunctionSource:
    """Return a function's syntax tree and its file's lines, or raise `MissingSourceError`."""
    code = function.__code__
    texts = versions(function)
    for is_match in (operator.eq, _same_in_place, _same_anywhere):
        for text in texts:
            if found := _find(text, code, is_match):
                return found
    if texts and not history.is_typed(code):
        raise MissingSourceError(
            f"the source of `{code.co_name}` in {code.co_filename} has changed since Python "
            "imported it. Reload the module, or restart Python."
        )
    raise MissingSourceError(
        f"Python kept no source for `{code.co_name}`, as happens with exec() and with a script "
        "that is piped in. Define it in a file."
    )


def versions(function: FunctionType) -> list[str]:
    """Return every text of the function's file that this process has seen, oldest first."""
    filename = function.__code__.co_filename
    linecache.checkcache(filename)
    if text := "".join(linecache.getlines(filename, function.__globals__)):
        _keep(filename, text)
    code = function.__code__
    if history.is_typed(code) and not any(
        _find(e, code, _same_anywhere) for e in _texts.get(filename, [])
    ):
        found = (each for each in history.candidates(code) if _find(each, code, _same_anywhere))
        for text in islice(found, 1):
            _keep(filename, text)
    return _texts.get(filename, [])


def _with_helpers(function: object) -> Iterator[FunctionType]:
    """Yield `function`, and every function that it may call, directly or through others."""
    waiting, seen = [function], dict[int, object]()
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if not isinstance(value, FunctionType):
            waiting += _held_by(value)
        elif str(value.__module__).partition(".")[0] != "numpy":
            yield value
            waiting += _mentioned(value)


def _held_by(value: object) -> list[object]:
    """Return the objects through which a kernel could reach a function from this one."""
    if isinstance(value, type):
        return (
            []
            if captures.is_library(value.__module__)
            else [*vars(value).values(), *value.__bases__]
        )
    if isinstance(value, captures.DESCRIPTORS):
        return [getattr(value, each, None) for each in ("fget", "fset", "func", "__func__")]
    if isinstance(value, list | set | tuple) and len(value) > MOST_ITEMS:
        return []
    if isinstance(value, enum.Enum):
        return [type(value)]
    if contents := composites.contents(value):
        return [type(value), *contents[0]]
    return [function] if (function := composites.numbas_function(value)) else []


def _mentioned(function: FunctionType) -> list[object]:
    """Return the objects that a function can reach by name, or through its default values."""
    names = captures.names_in(function.__code__)
    found = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    for value in found:  # the list grows, so as to follow `package.module.helper`
        if isinstance(value, ModuleType) and value.__name__ not in (
            "hetero",
            "numpy",
            "hetero.numpy",
        ):
            members = [vars(value).get(name) for name in names]
            found += [each for each in members if not any(each is old for old in found)]
    return [*found, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


@lru_cache(maxsize=32)
def _index(text: str) -> _Index:
    index = _Index(defaultdict(list), defaultdict(list), text.split("\n"))
    try:
        with warnings.catch_warnings(action="ignore"):  # Python showed them at import
            tree = ast.parse(text)
            codes = [compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)]
    except (SyntaxError, ValueError):
        return index
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        index.codes[code.co_name].append(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            index.nodes[_place(node)].append(node)
    return index


def _find(
    text: str, code: CodeType, is_match: Callable[[CodeType, CodeType], bool]
) -> FunctionSource | None:
    index = _index(text)
    for twin in index.codes[code.co_name]:
        if is_match(twin, code):
            # `ast.walk` gives outer lambdas first, and the innermost one that matches is wanted.
            for node in reversed(index.nodes[twin.co_name, twin.co_firstlineno]):
                if _contains(node, twin):
                    return FunctionSource(node, index.lines)
    return None


def _place(node: ast.FunctionDef | ast.Lambda) -> tuple[str, int]:
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    return node.name, min([node.lineno, *(each.lineno for each in node.decorator_list)])


def _contains(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    """Return whether all of `code` comes from inside `node`. Lambdas may share a line."""
    if isinstance(node, ast.FunctionDef):
        return True
    first = (node.lineno, node.col_offset)
    last = (node.end_lineno or 0, node.end_col_offset or 0)
    spans = code.co_positions()
    return all(first <= (line or 0, start or 0) < last for line, _, start, stop in spans if stop)


def _same_in_place(twin: CodeType, code: CodeType) -> bool:
    """Return whether two code objects start on the same line and have the same instructions."""
    if twin.co_firstlineno != code.co_firstlineno:
        return False
    if "@pytest_ar" in code.co_names:  # pytest has rewritten its asserts, so the bytecode differs
        return twin.co_argcount == code.co_argcount
    return _same_anywhere(twin, code)


def _same_anywhere(twin: CodeType, code: CodeType) -> bool:
    """Compare instructions but not lines, since an edit elsewhere in a file moves a function."""
    return twin.co_varnames == code.co_varnames and _fingerprint(twin) == _fingerprint(code)


def _fingerprint(code: CodeType) -> list[tuple[str, object]]:
    """Return each instruction with its argument. For a jump, that is its target's position."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    offsets = [step.offset for step in steps]

    def argument(step: dis.Instruction) -> object:
        if step.opcode in dis.hasjrel:
            return bisect_left(offsets, step.argval)
        if step.opcode in dis.hasconst:
            value = code.co_consts[step.arg or 0]
            if isinstance(value, CodeType):
                return value.co_varnames, _fingerprint(value)
            return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
        return step.argval

    return [(_SYNONYMS.get(step.opname, step.opname), argument(step)) for step in steps]
