"""The object that `kernel[shape]` returns. It launches, or explains what a launch would do."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hetero.backends.interface import Compiler, Shape
from hetero.backends.locks import compiling
from hetero.compiler.program import Program
from hetero.language.errors import BreakpointError, CompileError, DeviceError
from hetero.runtime import registry
from hetero.runtime.arguments import foreign, tensors
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.explanation import Explanation, explain
from hetero.runtime.jit.sources import PythonFunction
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.plan import LaunchPlan
from hetero.runtime.launch.resizing_stubs import Resizings
from hetero.runtime.launch.stubs import Stub, make_list_stub, make_stub
from hetero.runtime.launch.submit import submit
from hetero.runtime.memory.storage import DeviceArgument, Region
from hetero.runtime.placement import dispatcher
from hetero.runtime.placement.dispatcher import Choice
from hetero.runtime.support import hints
from hetero.runtime.support.binding import Binder, binder_for, no_binder
from hetero.runtime.support.torch_internals import untraced

_MOST_STUBS = 8
# A resizing stub is a few times slower than a stub for one shape. So after this many launches that
# no stub of a launcher could do, one goes the slow way, which makes such a stub.
_MISSES_FOR_A_STUB = 64
_NEVER_BORROWED = (np.ndarray, np.generic, DeviceArgument, tuple, type)


class Launcher:
    """A kernel with the shape of its launch. Call it with the kernel's arguments."""

    __slots__ = (
        "_binder",
        "_definition",
        "_is_positional",
        "_misses",
        "_resizings",
        "_shape",
        "_stubs",
        "_tape_stubs",
    )

    def __init__(self, definition: Definition, shape: Shape, resizings: Resizings) -> None:
        self._definition, self._shape, self._resizings = definition, shape, resizings
        self._is_positional = definition.is_positional
        self._binder: Binder = no_binder
        self._stubs: tuple[Stub, ...] = ()
        self._tape_stubs: list[Callable[[tuple[Any, ...]], Any]] = []
        self._misses = 0  # the launches that none of these stubs could do

    @untraced
    def __call__(self, /, *arguments: Any, **keywords: Any) -> None:
        """Run one work-item for each index of the shape."""
        if self._is_positional and not keywords:
            for stub in self._stubs:
                if stub(arguments):
                    return
            if (tape := scope.tape) and tape.repeat(self, self._tape_stubs, arguments):
                return
        try:
            if values := self._binder(arguments, keywords):
                self._with_values(values)
            else:
                self._launch(arguments, keywords)
            return
        except CompileError as error:
            can_stop = scope.debugger and not (scope.is_capturing or scope.tape)
            if not (isinstance(error, BreakpointError) and can_stop):
                raise error.with_traceback(None) from None  # the message shows the user's line
        values = self._bind(arguments, keywords)
        scope.debugger.interpret(self._definition, self._shape, values)

    def explain(self, /, *arguments: Any, **keywords: Any) -> Explanation:
        """Where this launch would run, why, and at what cost. Nothing is run."""
        launch, named = self._prepare(self._bind(arguments, keywords))
        return explain(launch, named or dispatcher.choose(launch, is_asked=True))

    def source(self, /, *arguments: Any, backend: str | None = None, **keywords: Any) -> str:
        """The generated Python or OpenCL C: for `backend`, or for where the launch would run."""
        compiler, program = self._program(self._bind(arguments, keywords), backend)
        return compiler.source(program)

    def assembly(self, /, *arguments: Any, backend: str | None = None, **keywords: Any) -> str:
        """The PTX or the CPU's assembly: for `backend`, or for where the launch would run."""
        compiler, program = self._program(self._bind(arguments, keywords), backend)
        with compiling:
            return compiler.assembly(program)

    def __repr__(self) -> str:
        return f"<launch of {self._definition.function.__name__} with shape {self._shape}>"

    def _bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """Match the arguments to the kernel's parameters, and return one value for each."""
        parameters = self._definition.parameters
        if self._is_positional != self._definition.is_positional:  # the function was reloaded
            self._stubs, self._is_positional = (), self._definition.is_positional
        if self._is_positional and not keywords and len(arguments) == len(parameters.parameters):
            return arguments
        try:
            bound = parameters.bind(*arguments, **keywords)
        except TypeError as mismatch:
            problem = f"{self._definition.function.__name__}{parameters}: {mismatch}"
            is_method = "self" in parameters.parameters
            raise TypeError(f"{problem}. {hints.METHOD}" if is_method else problem) from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _with_values(self, values: tuple[Any, ...]) -> None:
        """Launch with one value for each parameter, as `_bind` returns them."""
        for stub in self._stubs:
            if stub(values):
                return
        self._submit(values)

    def _flatten(self, values: tuple[Any, ...]) -> Arguments:
        return Arguments(list(self._definition.parameters.parameters), values)

    def _prepare(self, values: tuple[Any, ...]) -> tuple[Launch, Choice | None]:
        return placed_launch(self._definition, self._shape, self._flatten(values))

    def _launch(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        values = self._bind(arguments, keywords)
        if values is arguments:
            self._submit(values)
            return
        if isinstance(self._definition.source, PythonFunction):
            self._binder = binder_for(self._definition.function)
        self._with_values(values)

    def _submit(self, values: tuple[Any, ...]) -> None:
        if scope.interceptor:
            if not scope.interceptor.repeat(self._definition, self._shape, values):
                scope.interceptor.launch(self._definition, self._shape, self._flatten(values))
            return
        if scope.tape:
            scope.tape.launch(self, self._tape_stubs, values)
            return
        self._misses += 1
        if self._misses % _MISSES_FOR_A_STUB and self._resizings.run(self._shape, values):
            return
        if any(map(_needs_borrowing, values)):
            self._with_values(tuple(map(_borrowed, self._definition.parameters.parameters, values)))
            return
        launch, named = self._prepare(values)
        launch.warn_of_races()
        (self._run_with_lists if launch.arguments.lists else self._run)(launch, named)

    def _run(self, launch: Launch, choice: Choice | None) -> None:
        launch.note_tensor_writes()
        if choice:
            outcome = submit(launch, choice.device)
        else:
            choice, outcome = dispatcher.dispatch(launch)
        if outcome.repeat and choice.is_settled:
            self._resizings.learn(launch, choice.device, outcome.repeat)
            if self._misses > 1:  # a shape that is used once is not worth a stub
                self._remember(make_stub(launch, choice.device, outcome.repeat))

    def _run_with_lists(self, launch: Launch, named: Choice | None) -> None:
        launch.note_tensor_writes()
        rerun = launch.arguments.lists[0].run(launch, named)
        if rerun and self._misses > 1 and not launch.arguments.has_foreign:
            self._remember(make_list_stub(launch, rerun))

    def _remember(self, stub: Stub) -> None:
        self._stubs = (stub, *self._stubs[: _MOST_STUBS - 1])

    def _program(self, values: tuple[Any, ...], backend: str | None) -> tuple[Compiler, Program]:
        if backend is None:
            launch, named = self._prepare(values)
            compiler = state_of((named or dispatcher.choose(launch)).device).hardware.compiler
        else:
            launch = Launch(self._definition, self._shape, self._flatten(values))
            compiler = registry.compiler_without_hardware(registry.backend_named(backend))
        return compiler, LaunchPlan(launch, compiler).program


def _needs_borrowing(value: object) -> bool:
    """A tensor stays as it is, since stubs check it directly and autograd must hear of writes."""
    is_kept = isinstance(value, _NEVER_BORROWED) or tensors.is_tensor(value)
    return not is_kept and foreign.is_foreign(value)


def _borrowed(name: str, value: object) -> object:
    """Another library's array in a form that stubs can check. Anything else stays as it is."""
    if not _needs_borrowing(value):
        return value
    array = foreign.borrow(value, f"`{name}`")
    return DeviceArgument(array) if isinstance(array, Region) else array


def bound_values(
    launcher: Launcher, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Any, ...]:
    """One value for each parameter of the kernel, with the defaults filled in."""
    return launcher._bind(arguments, keywords)


def flattened(launcher: Launcher, values: tuple[Any, ...]) -> Arguments:
    return launcher._flatten(values)


def prepared_launch(launcher: Launcher, values: tuple[Any, ...]) -> Launch:
    return launcher._prepare(values)[0]


launch_with_values = Launcher._with_values  # takes a launcher, and the result of `bound_values`


def placed_launch(
    definition: Definition,
    shape: Shape,
    arguments: Arguments,
    otherwise: Callable[[], Device | None] = lambda: None,
) -> tuple[Launch, Choice | None]:
    """A launch, and the device that is named for it. Without one, it suits that of `otherwise`."""

    def launch_for(named: Choice | None) -> Launch:
        device = named.device if named else otherwise()
        return Launch(definition, shape, arguments, float64=not device or device.supports_float64)

    launch = launch_for(named := named_device(arguments))
    if launch.arguments is not arguments and (final := named_device(launch.arguments)) != named:
        return launch_for(final), final  # a captured array is on a device
    return launch, named


def named_device(arguments: Arguments) -> Choice | None:
    """The device that the arrays, a `with` or HETERO_DEVICE decide on, or None if none does."""
    holders: dict[Device, str] = {}
    for leaf, array in arguments.arrays.items():
        if isinstance(array, Region):
            holders.setdefault(array.device, f"`{arguments.names[leaf]}` is on {array.device}")
    for found, parameter in zip(arguments.lists, arguments.list_parameters, strict=False):
        if found.device:
            holders.setdefault(found.device, f"`{parameter.name}` is on {found.device}")
    if scope.device:
        holders.setdefault(scope.device, f"the enclosing `with` names {scope.device}")
    if len(holders) > 1:
        raise DeviceError(
            f"{', but '.join(holders.values())}. Nothing moves by itself: use .to(device)."
        )
    if holders:
        return Choice(*holders.popitem())
    current = registry.current_device()
    return Choice(current, f"{registry.VARIABLE} names {current}") if current else None
