"""What the CPU adds to the shared lowering: SIMD lanes, and its math library."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from llvmlite import ir as llvm

from hetero.backends.cpu import rows
from hetero.backends.cpu.maths import elementary
from hetero.backends.cpu.maths.numbers import library_call
from hetero.backends.cpu.threads.words import IS_DUE
from hetero.backends.llvm import machine
from hetero.backends.llvm.lowering import (
    BIT,
    WORD,
    Lowering,
    Value,
    any_lane,
    branch_if_any,
    broadcast,
    call,
    call_intrinsic,
    end_to_end,
    llvm_type,
    shuffle,
    suffix,
)
from hetero.compiler.ir.operations import OPERATIONS
from hetero.compiler.ir.types import INT32, INT64, Type
from hetero.compiler.passes.vector.cost_model import LONGEST_SHUFFLED_STEP


class CpuLowering(Lowering):
    def function(self, operation: str, *operands: Value) -> Value:
        name = OPERATIONS[operation].cpu
        if name.startswith("llvm."):
            return call_intrinsic(self.builder, name, self.result, *operands)
        if name in elementary.FUNCTIONS:
            return elementary.inline(self.builder, name, self.result, operands)
        return library_call(self.builder, name, self.result, operands)

    def multiply_add(self, first: Value, second: Value, addend: Value) -> Value:
        if self.precision == "fast":  # Separate instructions let LLVM reorder a sum.
            return self.instruction("add", self.instruction("multiply", first, second), addend)
        return call_intrinsic(self.builder, "llvm.fmuladd", self.result, first, second, addend)

    def new_private(self) -> Value:
        """Allocate a zeroed array.

        If an index were read from uninitialised memory, LLVM could assume that it has any value,
        and remove its bounds check.
        """
        pointer = super().new_private()
        nbytes = llvm_type(INT64)(int(self.intrinsic.detail) * self.result.element.bits // 8)
        start = self.builder.bitcast(pointer, llvm.IntType(8).as_pointer())
        arguments = (start, llvm.IntType(8)(0), nbytes, BIT(0))
        call(self.builder, "llvm.memset.p0.i64", llvm.VoidType(), *arguments)
        return pointer

    new_local = new_private  # One thread runs a whole group.

    def safepoint(self, watch: Value) -> Value:
        """Return whether the kernel must stop. An atomic load keeps LLVM from hoisting the test."""
        builder, address = self.builder, self.builder.ptrtoint(watch, llvm_type(INT64))
        is_due = builder.load_atomic(self.advance(watch, WORD(IS_DUE // 8)), "monotonic", 8)

        def attend() -> Value:
            cause = call(builder, "hetero_attend", address.type, address)
            for attribute in ("cold", "nounwind", "inaccessiblememonly"):
                cause.callee.attributes.add(attribute)
            return builder.icmp_unsigned("!=", cause, cause.type(0))

        must_attend = builder.icmp_unsigned("!=", is_due, is_due.type(0))
        return branch_if_any(builder, must_attend, attend, lambda: BIT(0))

    def prefetch_to_write(self, pointer: Value, index: Value) -> None:
        self._prefetch(self.advance(pointer, index), to_write=True)

    def prefetch(self, pointer: Value, own: Value, shared: Value) -> None:
        """Start to bring in the element at `own + shared`, for each lane if `own` has lanes."""
        start, lanes = self.advance(pointer, shared), range(getattr(own.type, "count", 0))
        for each in [self.builder.extract_element(own, WORD(lane)) for lane in lanes] or [own]:
            self._prefetch(self.advance(start, each), to_write=False)

    def _prefetch(self, address: Value, *, to_write: bool) -> None:
        """What is read goes only to the second cache, where it cannot push out what is in use."""
        address = self.builder.bitcast(address, llvm.IntType(8).as_pointer())
        options = map(WORD, (1, 3, 1) if to_write else (0, 2, 1))
        call(self.builder, "llvm.prefetch.p0", llvm.VoidType(), address, *options)

    def convert(self, value: Value) -> Value:
        if not (self.result.is_float and self._is_slow_to_convert(self.first_type)):
            return super().convert(value)
        short = self.builder.trunc(value, llvm_type(INT32.with_lanes(self.result.lanes)))
        return branch_if_any(
            self.builder,
            self.compare("!=", self.builder.sext(short, value.type), value),
            partial(super().convert, value),
            lambda: self.builder.sitofp(short, llvm_type(self.result)),
        )

    def truncate(self, value: Value) -> Value:
        if not self._is_slow_to_convert(self.result):
            return super().truncate(value)
        builder, short = self.builder, llvm_type(INT32.with_lanes(self.result.lanes))
        size = call_intrinsic(builder, "llvm.fabs", self.first_type, value)
        return branch_if_any(
            self.builder,
            self.compare(">=", size, self.constant(2.0**31, self.first_type)),
            partial(super().truncate, value),
            lambda: builder.sext(builder.fptosi(value, short), llvm_type(self.result)),
        )

    def _is_slow_to_convert(self, type: Type) -> bool:
        """Return whether `type` is int64 lanes, which only AVX-512 converts to and from floats."""
        return type.lanes > 1 and type.with_lanes(1) == INT64 and machine.lanes() < 16

    def lane_numbers(self, step: Value) -> Value:
        return self.builder.mul(step, step.type(list(range(self.result.lanes))))

    def any(self, mask: Value) -> Value:
        return any_lane(self.builder, mask)

    def first(self, mask: Value, vector: Value) -> Value:
        bits = self.builder.bitcast(mask, llvm.IntType(mask.type.count))
        return self.builder.extract_element(vector, self.builder.cttz(bits, BIT(1)))

    def load(self, pointer: Value, index: Value, mask: Value = None) -> Value:
        type = self.result
        if type.lanes == 1:
            return super().load(pointer, index)
        result, index = llvm_type(type)(None), self._far_apart(index, type)
        if isinstance(index.type, llvm.VectorType):
            name = f"llvm.masked.gather.{suffix(type)}.v{type.lanes}p0"
            return call(
                self.builder,
                name,
                result.type,
                *self._scattered(pointer, index, type, mask),
                result,
            )
        for address, places in self._stretches(pointer, index, type):
            if mask is None:
                part = self.builder.load(address, align=type.bits // 8)
            else:
                name = f"llvm.masked.load.{suffix(type)}.p0"
                arguments = (
                    address,
                    WORD(type.bits // 8),
                    self._spread(mask, places, type),
                    result.type(None),
                )
                part = call(self.builder, name, result.type, *arguments)
            picks = [
                type.lanes + places[lane] if lane in places else lane for lane in range(type.lanes)
            ]
            result = (
                part if self.intrinsic.step == 1 else shuffle(self.builder, result, part, picks)
            )
        return result

    def store(self, pointer: Value, index: Value, value: Value, mask: Value = None) -> None:
        type: Any = self.intrinsic.operands[2]
        index = self._far_apart(index, type)
        if type.lanes == 1:
            super().store(pointer, index, value)
        elif isinstance(index.type, llvm.VectorType):
            name = f"llvm.masked.scatter.{suffix(type)}.v{type.lanes}p0"
            call(
                self.builder,
                name,
                llvm.VoidType(),
                value,
                *self._scattered(pointer, index, type, mask),
            )
        else:
            for address, places in self._stretches(pointer, index, type):
                part = self._spread(value, places, type)
                if mask is None and len(places) == type.lanes:
                    self.builder.store(part, address, align=type.bits // 8)
                    continue
                written = self._spread(self._all_if_none(mask, type), places, type)
                name = f"llvm.masked.store.{suffix(type)}.p0"
                call(
                    self.builder,
                    name,
                    llvm.VoidType(),
                    part,
                    address,
                    WORD(type.bits // 8),
                    written,
                )

    def load_rows(self, pointer: Value, own: Value, shared: Value) -> Value:
        return rows.load_columns(self.builder, *self._rows(pointer, own, shared, self.result))

    def store_rows(self, pointer: Value, own: Value, shared: Value, value: Value) -> None:
        type: Any = self.intrinsic.operands[-1]
        rows.store_columns(self.builder, *self._rows(pointer, own, shared, type), value)

    def columns(self, *values: Value) -> Value:
        return end_to_end(self.builder, values)

    def column(self, whole: Value) -> Value:
        return rows.piece_of(self.builder, whole, int(self.intrinsic.detail), self.result.lanes)

    def _rows(
        self, pointer: Value, own: Value, shared: Value, type: Type
    ) -> tuple[list[Value], int]:
        """Return the address of each lane's row, and the number of elements in a row."""
        builder, lanes, start = self.builder, own.type.count, self.advance(pointer, shared)
        row = llvm_type(type.with_lanes(type.lanes // lanes))
        offsets = (builder.extract_element(own, WORD(lane)) for lane in range(lanes))
        addresses = [self.advance(start, each) for each in offsets]
        return [builder.bitcast(each, row.as_pointer()) for each in addresses], row.count

    def stream(self, pointer: Value, index: Value, value: Value, past_cache: Value) -> None:
        """Store a vector, bypassing the cache if `past_cache` is true and the address allows it.

        The address needs to be a multiple of only 16 bytes, which is how NumPy aligns its arrays.
        """
        builder, address = self.builder, self.advance(pointer, index)
        offset = builder.trunc(builder.ptrtoint(address, llvm_type(INT64)), llvm.IntType(4))
        is_aligned = builder.icmp_unsigned("==", offset, offset.type(0))
        with builder.if_else(builder.and_(past_cache, is_aligned)) as (streaming, plain):
            with streaming:
                store = builder.store(value, builder.bitcast(address, value.type.as_pointer()), 16)
                store.set_metadata("nontemporal", builder.module.add_metadata([WORD(1)]))
            with plain:
                self.store(pointer, index, value)

    def _far_apart(self, index: Value, type: Type) -> Value:
        """Make an index for each lane if the step is so long that a gather is quicker."""
        if self.intrinsic.step <= LONGEST_SHUFFLED_STEP:
            return index
        offsets = [lane * self.intrinsic.step for lane in range(type.lanes)]
        index = broadcast(self.builder, index, type.lanes)
        return self.builder.add(index, index.type(offsets))

    def _all_if_none(self, mask: Value, type: Type) -> Value:
        return llvm.VectorType(BIT, type.lanes)([1] * type.lanes) if mask is None else mask

    def _scattered(self, pointer: Value, index: Value, type: Type, mask: Value) -> list[Value]:
        addresses = self.advance(pointer, index)
        addresses.type = llvm.VectorType(pointer.type, type.lanes)  # llvmlite assumes a scalar
        return [addresses, WORD(type.bits // 8), self._all_if_none(mask, type)]

    def _stretches(
        self, pointer: Value, index: Value, type: Type
    ) -> Iterator[tuple[Value, dict[int, int]]]:
        """Cover the lanes' elements with contiguous vectors, none of which reaches beyond them.

        For each vector this yields its address, and a dict from each lane that it serves to that
        lane's place in it. With four lanes and a step of 2, the vectors start at elements 0 and 3.
        """
        lanes = type.lanes
        offsets = [lane * self.intrinsic.step for lane in range(lanes)]
        for wanted in range(min(offsets), max(offsets) + 1, lanes):
            start = min(wanted, max(offsets) + 1 - lanes)
            address = self.advance(self.advance(pointer, index), llvm_type(INT64)(start))
            places = {
                lane: offset - start
                for lane, offset in enumerate(offsets)
                if wanted <= offset < start + lanes
            }
            yield self.builder.bitcast(address, llvm_type(type).as_pointer()), places

    def _spread(self, vector: Value, places: dict[int, int], type: Type) -> Value:
        """Move each lane to the place that `places` gives it, and fill the rest with zeros."""
        if self.intrinsic.step == 1:
            return vector
        lane_at = {place: lane for lane, place in places.items()}
        picks = [lane_at.get(place, type.lanes) for place in range(type.lanes)]
        return shuffle(self.builder, vector, vector.type(None), picks)
