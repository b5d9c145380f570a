"""Prints OpenCL C for CPUs, where each lane of a vector type is a work-item.

A mask is a vector of int whose lanes are -1 for true and 0 for false.
"""

from collections.abc import Callable, Iterable
from itertools import product

from hetero.compiler.codegen.opencl_numbers import applied, may_overflow, type_name
from hetero.compiler.codegen.opencl_outlining import Outliner, Spell
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import COMPARISONS
from hetero.compiler.ir.types import Type
from hetero.compiler.ir.walk import lanes_of

_ON_MASKS = {"minimum": "bitwise_and", "maximum": "bitwise_or"}

# These are computed one lane at a time, because PoCL's vector forms are wrong. sin, cos and tan
# fail when one lane has a tiny angle and another a huge one. With AVX-512 the others fail for
# extreme values, and `fmod` may never return.
_LANE_BY_LANE = {*product(("sin", "cos", "tan", "fmod", "remainder"), (32, 64)), ("pow", 64)}
# This type reads or writes a vector at any alignment. PoCL's `vload` and `vstore` are slow.
_LOOSE = "typedef struct __attribute__((packed, may_alias)) {{ {0} lanes; }} loose_{0};"


class LaneEmitter:
    def __init__(self, text: Callable[[ir.Atom | ir.Buffer], str], precision: str) -> None:
        self.text, self.precision = text, precision
        self.outliner = Outliner(text)

    def declarations(self, statements: Iterable[ir.Statement]) -> list[str]:
        accesses = (each for each in statements if isinstance(each, ir.Load | ir.Store))
        names = {_accessed(each) for each in accesses if lanes_of(each) > 1}
        return [_LOOSE.format(name) for name in sorted(names)]

    def expression(self, statement: ir.Assign) -> str:
        operation, type, atoms = statement.operation, statement.target.type, statement.operands
        if operation == "any":
            return f"({self._folded(atoms[0], '|')}) != 0"
        if operation == "first":
            return self._first(*atoms)
        if (operation, type.bits) in _LANE_BY_LANE:
            lanes = zip(*(self._parts(each, type.lanes) for each in atoms), strict=True)
            return _literal(
                type, [applied(operation, [*each], type, self.precision) for each in lanes]
            )
        texts = [self._vector(each, type.lanes) for each in atoms]
        source = atoms[0].type.with_lanes(type.lanes)
        if operation == "lane_numbers":
            return f"{texts[0]} * {_literal(type, list(map(str, range(type.lanes))))}"
        if operation in ("convert", "truncate"):
            return _converted(texts[0], source, type)
        if operation == "select":  # The mask's lanes must be as wide as those of the values.
            texts[0] = _converted(texts[0], _as_wide(source), _as_wide(type))
        elif source.kind == "b":
            operation = _ON_MASKS.get(operation, operation)
            texts = [f"-{each}" for each in texts] if operation in COMPARISONS else texts
        if may_overflow(statement):
            unsigned = type._replace(kind="u")
            texts = [f"as_{type_name(unsigned)}({each})" for each in texts]
            return f"as_{type_name(type)}({applied(operation, texts, unsigned, self.precision)})"
        text = applied(operation, texts, type, self.precision)
        return (
            _converted(text, _as_wide(source), _as_wide(type)) if operation in COMPARISONS else text
        )

    def load(self, load: ir.Load) -> list[str]:
        whole = f"{self.text(load.target)} = {self._whole(load)};"
        return self._either(load, whole, self._load_each)

    def store(self, store: ir.Store) -> list[str]:
        whole = f"{self._whole(store)} = {self.text(store.value)};"
        return self._either(store, whole, self._store_each)

    def _load_each(self, load: ir.Load) -> list[str]:
        elements = self._elements(load)
        if load.mask:
            elements = [
                f"{flag} ? {each} : 0"
                for flag, each in zip(self._flags(load), elements, strict=True)
            ]
        return [f"{self.text(load.target)} = {_literal(load.target.type, elements)};"]

    def _store_each(self, store: ir.Store) -> list[str]:
        pairs = zip(self._elements(store), self._parts(store.value, lanes_of(store)), strict=True)
        lines = [f"{element} = {part};" for element, part in pairs]
        if store.mask:
            lines = [
                f"if ({flag}) {each}" for flag, each in zip(self._flags(store), lines, strict=True)
            ]
        return lines

    def _either(self, access: ir.Access, whole: str, each_lane: Spell) -> list[str]:
        """Choose between `whole`, which accesses one vector, and an access for each lane.

        If the elements are neighbours but there is a mask, the choice is made at run time.
        """
        lane_by_lane = self.outliner.lines(access, each_lane) if access.mask else each_lane(access)
        if access.step != 1 or access.indices[0].type.lanes > 1:
            return lane_by_lane
        if not access.mask:
            return [whole]
        is_whole = f"({self._folded(access.mask, '&')}) == -1"
        return [
            f"if ({is_whole}) {whole}",
            "else {",
            *(f"    {each}" for each in lane_by_lane),
            "}",
        ]

    def _whole(self, access: ir.Access) -> str:
        address = f"{self.text(access.buffer)} + {self.text(access.indices[0])}"
        return f"(({access.buffer.space} loose_{_accessed(access)} *)({address}))->lanes"

    def _elements(self, access: ir.Access) -> list[str]:
        (index,), lanes = access.indices, lanes_of(access)
        places = self._parts(index, lanes)
        if index.type.lanes == 1:
            places = [f"{each} + {lane * access.step}" for lane, each in enumerate(places)]
        return [f"{self.text(access.buffer)}[{each}]" for each in places]

    def _flags(self, access: ir.Access) -> list[str]:
        assert access.mask
        return self._parts(access.mask, lanes_of(access))

    def _folded(self, mask: ir.Atom, operator: str) -> str:
        """Pack a mask's lanes into the bytes of one integer, which can be tested all at once.

        PoCL's own `any` and `all` would branch on each lane. Sixteen lanes make two integers, which
        are joined by `operator`.
        """
        lanes = mask.type.lanes
        if lanes == 1:
            return f"-{self.text(mask)}"
        words = type_name(Type("i", 8 * min(lanes, 8), max(lanes // 8, 1)))
        packed = f"as_{words}(convert_char{lanes}({self.text(mask)}))"
        return packed if lanes <= 8 else f"{packed}.x {operator} {packed}.y"

    def _first(self, mask: ir.Atom, vector: ir.Atom) -> str:
        lanes = vector.type.lanes
        *pairs, (_, last) = zip(self._parts(mask, lanes), self._parts(vector, lanes), strict=True)
        return "".join(f"{flag} ? {part} : " for flag, part in pairs) + last

    def _parts(self, atom: ir.Atom, lanes: int) -> list[str]:
        if atom.type.lanes == 1:
            return [self.text(atom)] * lanes
        return [f"{self.text(atom)}.s{lane:x}" for lane in range(lanes)]

    def _vector(self, atom: ir.Atom, lanes: int) -> str:
        if atom.type.lanes > 1:
            return self.text(atom)
        sign = "-" * (atom.type.kind == "b")
        return f"({_literal(atom.type.with_lanes(lanes), [sign + self.text(atom)])})"


def _accessed(access: ir.Access) -> str:
    return type_name(access.buffer.type.with_lanes(lanes_of(access)))


def _literal(type: Type, parts: list[str]) -> str:
    return f"({type_name(type)})({', '.join(parts)})"


def _as_wide(type: Type) -> Type:
    """Return the type that comparing values of `type` gives: signed integers of the same width."""
    return Type("i", 32 if type.kind == "b" else type.bits, type.lanes)


def _converted(text: str, source: Type, type: Type) -> str:
    if source == type:
        return text
    if type.kind == "b":
        zero = _literal(source, ["0"])
        return _converted(f"{text} != {zero}", _as_wide(source), _as_wide(type))
    return f"convert_{type_name(type)}({'-' * (source.kind == 'b')}{text})"
