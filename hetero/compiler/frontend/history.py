"""Recovers code that has no file: from the prompt, `python -c`, or a cell such as `%%time`.

What this finds are only candidates. `source.py` takes one if it compiles to the right bytecode.
"""

import ast
import inspect
import linecache
import re
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType

_TYPED = re.compile(r"<(stdin(-\d+)?|string|console|python-input-\d+|timed \w+|magic-\w+)>")


def is_typed(code: CodeType) -> bool:
    is_generated = code.co_qualname.startswith("__create_fn__")  # a method of a dataclass
    return bool(_TYPED.fullmatch(code.co_filename)) and not is_generated


def candidates(code: CodeType) -> Iterator[str]:
    """Yield texts that may define this code, the likeliest first."""
    with suppress(OSError, TypeError, IndexError):  # from 3.13 on, Python keeps most itself
        yield "".join(inspect.findsource(code)[0])
    word = "lambda" if code.co_name == "<lambda>" else code.co_name
    cells = (_without_magics(each) for each in _cells() if word in each)
    for text in (*sys.orig_argv[1:], *cells):
        if word in text:
            yield from (text, textwrap.dedent(text), text.removeprefix("-c"))
            yield "def inner():\n" + textwrap.indent(text, " ")  # as `%%timeit` runs it
    for block in _entered():
        if any(word in line for line in block):
            yield "\n".join(block) + "\n"
            # The history leaves out a line that repeats the one before it.
            yield from ("\n".join(block[: n + 1] + block[n:]) + "\n" for n in range(len(block)))


def _without_magics(cell: str) -> str:
    plain: str = (
        sys.modules["IPython.core.inputtransformer2"].TransformerManager().transform_cell(cell)
    )
    return plain


def _cells() -> Iterator[str]:
    """Yield the bodies of IPython's magics. It turns each into a call that has them as strings."""
    if "IPython.core.inputtransformer2" not in sys.modules:
        return
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "run_cell_magic":
            yield str(frame.f_locals.get("cell"))
    for entry in reversed(list(linecache.cache.values())):
        text = "".join(entry[2]) if len(entry) > 2 and entry[1] is None else ""
        if "get_ipython()" in text:
            with suppress(SyntaxError, ValueError):
                nodes = ast.walk(ast.parse(text))
                yield from (
                    e.value
                    for e in nodes
                    if isinstance(e, ast.Constant) and isinstance(e.value, str)
                )


def _entered() -> Iterator[list[str]]:
    """Yield the lines of each statement in the prompt's history, the latest first."""
    if not (readline := sys.modules.get("readline")):
        return
    count = readline.get_current_history_length()
    entries = (readline.get_history_item(each) or "" for each in range(1, count + 1))
    lines = [line for each in entries for line in each.split("\n")]
    end = len(lines)
    for start in reversed(range(len(lines))):
        # A line such as `):` or `else:` goes on with the statement before it.
        if lines[start][:1].strip() and not re.match(
            r"[)\]}#]|(else|elif|except|finally)\b", lines[start]
        ):
            yield lines[start:end]
            if not re.match(r"['\"]{3}\s*$", lines[start]):
                end = start
