"""Turns failures and prints into writes to two buffers, which the host reads after the launch.

`errors` is four int64 words: the id of the launch, the number of the failure, and two values for
its message. A work-item claims the first word by compare-and-exchange, so the first failure wins.

`printed` starts with the count of lines. The lines follow, all of one length: the number of the
`print`, and then its values.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, integer
from hetero.compiler.ir.types import INT32, INT64, UINT32, Type
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.program import line_words, most_lines


@required
def lower_reports(body: ir.Body, compilation: Compilation) -> ir.Body:
    reports = _ReportLowering(body)
    compilation.failures, compilation.prints = reports.failures, reports.prints
    return reports.run(body)


class _ReportLowering(Rewriter):
    def __init__(self, body: ir.Body) -> None:
        super().__init__()
        statements = list(walk(body))
        failures = [each.failure for each in statements if isinstance(each, ir.Fail)]
        self.failures = list(dict.fromkeys(failures))
        self.prints = [each for each in statements if isinstance(each, ir.Print)]

    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Fail):
            number = integer(self.failures.index(statement.failure))
            self.add(
                ir.Call(
                    "report", ir.ERRORS, (ir.LAUNCH_ID, number, statement.value, statement.limit)
                )
            )
            self.add(ir.Return())
        elif isinstance(statement, ir.Print):
            self._print(statement)
        else:
            super().rewrite(statement)

    def _print(self, statement: ir.Print) -> None:
        reserved, width = ir.Variable("line", INT32), line_words(self.prints)
        self.add(ir.Call("reserve", ir.PRINTED, (), reserved))
        line = self.convert(self.convert(reserved, UINT32), INT64)
        with self.inside(ir.If(self.emit("less", line, most_lines(self.prints)), ())):
            start = self.emit("multiply", line, width)
            for place, atom in enumerate(
                (integer(self.prints.index(statement)), *statement.values)
            ):
                bits = (
                    self.emit("reinterpret", atom, type=Type("u", atom.type.bits))
                    if atom.type.is_float
                    else atom
                )
                self.add(
                    ir.Store(
                        ir.PRINTED, (self.emit("add", start, 1 + place),), self.convert(bits, INT64)
                    )
                )
