"""What a backend tells the compiler about a device."""

from typing import NamedTuple

# The kinds of target. Each has its own list of passes in `pipelines/`.
THREADS = "threads"  # a CPU: each thread is handed a range of work-items
THREADS_ON_GRID = "threads on a grid"  # a CPU behind OpenCL: each thread works out its own range
GRID = "grid"  # a GPU: there is a thread for every work-item, or for every few


class Target(NamedTuple):
    kind: str
    lanes: int = 0  # how many float32 values fit in a CPU's SIMD register
    widest_vector: int = 0  # the most lanes that the target's language allows, if it has a limit
    loads_rows: bool = False  # each SIMD lane can load a few neighbouring elements at once
    items_per_thread: int = 1  # how many work-items a GPU's thread runs, if the kernel is short
    multiprocessors: int = 0  # of a GPU; each runs groups of its own
    largest_group: int = 256  # the most threads in a group that the compiler may lay out
    lockstep: int = 64  # how many threads of a GPU may have to take the same branch
    local_bytes: int = 32 * 2**10  # that a group which the compiler lays out may use
    longest_stretch: int = 64  # the most rounds of a sum that gain from being written out
    has_pointers: bool = False  # an array is passed by its address, not as a buffer and an offset
    warp: int = 0  # how many work-items can read each other's registers
    atomic_float_bits: tuple[int, ...] = ()  # the widths of float that it can add atomically
    adds_vectors: bool = False  # one atomic can add to two or four neighbouring float32
    has_64_bit_atomics: bool = True
    may_peek: bool = False  # a plain load may race with atomics, and then sees some earlier value
    has_reciprocal_root: bool = False
    divides_in_float64: bool = False  # exact float32 division has to go by way of float64
    privatised_bytes: int = 16 * 2**10  # local memory for copies of arrays that atomics update
    # A CPU writes a larger result past its caches. If this is 0, it never does.
    largest_cached_bytes: int = 2**25
    # Passes of the backend's own, each named as "module:name". They avoid faults of its driver.
    item_workarounds: tuple[str, ...] = ()  # these run on the code of one work-item
    thread_workarounds: tuple[str, ...] = ()  # and these on the code of a whole thread
