"""Turns failures and prints into writes to two buffers, which the host reads after the launch.

`errors` has int64 words: the id of the launch, the number of the failure, and the values for its
message. A work-item claims the first word by compare-and-exchange, so the first failure wins.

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
        fails = [each for each in statements if isinstance(each, ir.Fail)]
        self.failures = list(dict.fromkeys(each.failure for each in fails))
        self._most_details = max((len(each.details) for each in fails), default=0)
        self.prints = [each for each in statements if isinstance(each, ir.Print)]

    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Fail):
            self._report(statement)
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
            number = integer(self.prints.index(statement))
            for place, atom in enumerate((number, *statement.values), start=1):
                self.add(ir.Store(ir.PRINTED, (self.emit("add", start, place),), self._word(atom)))

    def _report(self, fail: ir.Fail) -> None:
        """Every report of a program has as many words, so that one function can make them all."""
        number = integer(self.failures.index(fail.failure))
        padding = [integer(0)] * (self._most_details - len(fail.details))
        words = map(self._word, (number, fail.value, fail.limit, *fail.details, *padding))
        self.add(ir.Call("report", ir.ERRORS, (ir.LAUNCH_ID, *words)))
        self.add(ir.Return())

    def _word(self, atom: ir.Atom) -> ir.Atom:
        if atom.type.is_float:
            atom = self.emit("reinterpret", atom, type=Type("u", atom.type.bits))
        return self.convert(atom, INT64)
