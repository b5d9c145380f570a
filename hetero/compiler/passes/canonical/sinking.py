"""If both arms of a branch end by storing to one element, one store after the branch does that.

The arms may then be short enough to become a select.
"""

from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.walk import walk, with_bodies
from hetero.compiler.passes.manager import Compilation, optimisation


@optimisation
def sink_stores(body: ir.Body, compilation: Compilation) -> ir.Body:
    has_two_arms = any(isinstance(each, ir.If) and all(bodies(each)) for each in walk(body))
    return _Sinking().run(body) if has_two_arms else body


class _Sinking(Rewriter):
    def rewrite(self, statement: ir.Statement) -> None:
        match statement := with_bodies(statement, self.run):
            case ir.If(
                test, (*first, ir.Store(buffer, indices) as one), (*second, ir.Store() as other)
            ) if (buffer, indices) == (other.buffer, other.indices):
                join = ir.Variable("stored", buffer.type, mutable=True, is_join=True)
                arms = [
                    (*arm, ir.Assign(join, "copy", (store.value,), position=store.position))
                    for arm, store in ((first, one), (second, other))
                ]
                self.add(ir.If(test, *arms))
                self.draft.append(replace(one, value=self.read(join)))
            case _:
                self.draft.append(statement)
