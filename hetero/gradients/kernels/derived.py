"""What is derived from one specialisation of a kernel: its summary, and its adjoints."""

import inspect
import weakref
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from hetero.backends.interface import Shape
from hetero.backends.locks import compiling
from hetero.caching import cached_property
from hetero.compiler.gradients.interface import AdjointPlan, AdjointRequest, KernelSummary
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import walk
from hetero.compiler.kernel_ir import GivenArguments, KernelIR
from hetero.compiler.signature import Signature
from hetero.compiler.variant import prepare
from hetero.gradients.sweep import is_inexact
from hetero.language.errors import Error
from hetero.runtime.jit.sources import KernelSource
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.resizing_stubs import Resizings
from hetero.runtime.launcher import Launcher


class ReadyKernel(KernelSource):
    """A kernel whose IR exists already. It takes `count` arrays and numbers."""

    def __init__(self, kernel_ir: KernelIR, count: int, identity: object) -> None:
        super().__init__(SimpleNamespace(__name__=kernel_ir.function.name, __module__=__name__))
        self._kernel_ir, self._identity = kernel_ir, identity
        kind = inspect.Parameter.POSITIONAL_ONLY
        self._parameters = inspect.Signature(
            [inspect.Parameter(f"x{k}", kind) for k in range(count)]
        )

    @property
    def parameters(self) -> inspect.Signature:
        return self._parameters

    @property
    def identity(self) -> object:
        return self._identity

    def build(self, signature: Signature, arguments: GivenArguments) -> KernelIR:
        return self._kernel_ir


class DerivedKernels:
    """The disk cache keeps all of it, under the key of the specialisation."""

    def __init__(self, launch: Launch) -> None:
        self.specialisation, self.name = launch.specialisation, launch.name
        self._group, self._count = launch.definition.group, len(launch.arguments.names)
        self._is_users = launch.is_users
        self.summary: KernelSummary = self.specialisation.cached(
            "summary", lambda: _summary(launch)
        )
        self.works: dict[object, Any] = {}  # a `KernelWork` for each shape and forms of arrays
        self._footprints: dict[int, Definition | None] = {}
        self._adjoints: dict[AdjointRequest, tuple[AdjointPlan, list[Definition]]] = {}

    @staticmethod
    def of(launch: Launch) -> "DerivedKernels":
        specialisation = launch.specialisation
        if specialisation.derived is None:
            with compiling:
                specialisation.derived = specialisation.derived or DerivedKernels(launch)
        return specialisation.derived  # type: ignore[no-any-return]

    @cached_property
    def again(self) -> Definition:
        """The kernel itself, with the constants that it had then. It prints nothing."""
        from hetero.compiler.gradients.form.functional import rewritten

        kernel_ir = self.specialisation.kernel_ir
        body = rewritten(kernel_ir.function.body, lambda e: () if isinstance(e, ir.Print) else (e,))
        bare = KernelIR(replace(kernel_ir.function, body=body), *kernel_ir[1:3], {}, {})
        bare = bare._replace(directives=kernel_ir.directives)
        return self._definition(bare, 0, "again", self._group, self.specialisation.precision)

    def footprint(self, leaf: int) -> Definition | None:
        """A kernel that finds which part of an array this one writes, if there can be one."""
        from hetero.compiler.gradients.footprints import footprint_of

        if leaf not in self._footprints:
            made = footprint_of(
                self.specialisation.kernel_ir, self._count, leaf, self.specialisation.precision
            )
            self._footprints[leaf] = made and self._definition(
                made, 1, ("footprint", leaf), self._group, self.specialisation.precision
            )
        return self._footprints[leaf]

    def adjoint(self, request: AdjointRequest) -> tuple[AdjointPlan, list[Definition]]:
        if request not in self._adjoints:
            name = (
                "adjoint",
                repr([sorted(e) if isinstance(e, frozenset) else e for e in request]),
            )
            plan = self.specialisation.cached(name, lambda: self._plan(request))
            # hetero's own kernels are exact for NumPy's sake, which would slow float atomics.
            precision = self.specialisation.precision if self._is_users else "standard"
            self._adjoints[request] = (
                plan,
                [
                    self._definition(
                        each, len(plan.extras), (name, k), each.function.group, precision
                    )
                    for k, (each, *_) in enumerate(plan.parts)
                ],
            )
        return self._adjoints[request]

    def _plan(self, request: AdjointRequest) -> AdjointPlan:
        from hetero.compiler.gradients.derivation import adjoint_of

        assert self.summary.kernel_ir
        return adjoint_of(self.summary.kernel_ir, self._count, request)

    def _definition(
        self, kernel_ir: KernelIR, extras: int, name: object, group: Shape | None, precision: str
    ) -> Definition:
        identity = (self.specialisation.key, repr(name)) if self.specialisation.key else object()
        return Definition(
            ReadyKernel(kernel_ir, self._count + extras, identity), group, precision, True
        )


def launcher_for(definition: Definition, shape: Sequence[int]) -> Launcher:
    return Launcher(definition, tuple(shape), Resizings())


def _summary(launch: Launch) -> KernelSummary:
    from hetero.compiler.gradients.derivation import summary_of

    plain, explicit = launch.specialisation, launch.arguments.explicit
    atomics = (each for each in walk(plain.kernel_ir.function.body) if isinstance(each, ir.Atomic))
    is_repeatable = not any(e.target or e.operation.endswith("exchange") for e in atomics)
    if not any(is_inexact(launch.arguments.arrays[leaf].dtype) for leaf in plain.writes):
        return KernelSummary(None, {}, frozenset(), is_repeatable=is_repeatable)
    if not all(each.holds() for each in plain.kernel_ir.captures):
        raise Error(
            f"a constant of `{launch.name}` has changed since the graph was captured, so a tape "
            "cannot tell what the graph computes. Capture it again."
        )
    assert plain.signature
    signature = plain.signature._replace(arguments=explicit.types, is_differentiated=True)
    translated = launch.definition.source.build(signature, weakref.proxy(explicit))
    kernel_ir, count = prepare(translated, plain.precision), len(launch.arguments.names)
    return summary_of(kernel_ir, plain.precision, count)._replace(is_repeatable=is_repeatable)
