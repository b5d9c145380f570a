"""`scope.profiler`, which the runtime asks for timed versions of its launches and copies."""

from collections import Counter

from hetero.backends.interface import Executable, Workload
from hetero.profiling.lanes import DeviceLane, Lane, Run
from hetero.profiling.ledger import COMPILE, COPY, KERNEL, Charge, Ledger, Topic, Track
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.device.stream_state import StreamState
from hetero.runtime.launch.facts import KernelFacts
from hetero.runtime.launch.interceptors import Transfer
from hetero.runtime.memory.storage import Storage, address_of

Work = tuple[Executable, Workload]

_MOST_KEPT = 4096
_SMALLEST_NOTED_UPLOAD = 1024  # bytes; hetero itself uploads a few numbers now and then


class Profiler:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.devices: dict[str, Device] = {}
        # These three are for the notes on hidden costs.
        self.in_float64: set[Topic] = set()
        self.builds: Counter[tuple[str, str]] = Counter()  # of users' kernels, by name and device
        self.uploads: Counter[tuple[str, int, int]] = Counter()  # by device, address and size
        self._lanes: dict[StreamState, Lane] = {}
        self._kept: dict[object, Run] = {}
        self._is_open = True  # a thread that has inherited it may outlive its `with`

    # --- for the runtime

    def bind(
        self, stream: StreamState, work: Work, facts: KernelFacts, calls: int, share: float
    ) -> Run:
        """Like `Executable.bind`. A run counts as `calls` launches, and `share` of one's bytes."""
        if not self._is_open:
            return work[0].bind(stream.queue, work[1])
        topic = Topic(KERNEL, facts.name, facts.device.name)
        if facts.uses_float64:
            self.in_float64.add(topic)
        charge = Charge(self.ledger.account(topic), calls, facts.nbytes * share)
        return self._lane(facts.device, stream).kernel(*work, charge)

    def kept(
        self, stream: StreamState, work: Work, facts: KernelFacts, calls: int = 1, share: float = 1
    ) -> Run:
        """The same, for a launch that will be repeated."""
        run = self._kept.get(key := (stream, work, facts, calls, share))
        if run is None:
            if len(self._kept) >= _MOST_KEPT:
                self._kept.clear()
            run = self._kept[key] = self.bind(*key)
        return run

    def bind_copy(
        self, device: Device, stream: StreamState, run: Run, way: str, subject: str, nbytes: int
    ) -> Run:
        """A timed version of `run`, which puts a copy on the stream's queue."""
        if not self._is_open:
            return run
        topic = Topic(COPY, f"{way} of {subject}" if subject else way, device.name)
        return self._lane(device, stream).timed(run, Charge(self.ledger.account(topic), 1, nbytes))

    def note_transfer(self, transfer: Transfer) -> None:
        source, nbytes = transfer.source, transfer.nbytes
        if self._is_open and not isinstance(source, Storage) and nbytes >= _SMALLEST_NOTED_UPLOAD:
            key = (transfer.device.name, address_of(source), nbytes)
            if key in self.uploads or len(self.uploads) < _MOST_KEPT:
                self.uploads[key] += 1

    def add_compiling(self, name: str, start: float, end: float) -> None:
        if self._is_open:
            charge = Charge(self.ledger.account(Topic(COMPILE, name, "")), 0, 0)
            with self.ledger.lock:
                track = self.ledger.tracks.setdefault(COMPILE, Track(""))
                self.ledger.enter(track, charge, start, end - start)

    def count_compile(self, facts: KernelFacts) -> None:
        if self._is_open:
            with self.ledger.lock:
                self.ledger.account(Topic(COMPILE, facts.name, "")).calls += 1
                self.builds[facts.name, facts.device.name] += facts.is_users

    def _lane(self, device: Device, stream: StreamState) -> Lane:
        if stream not in self._lanes:
            kind = Lane if state_of(device).is_host else DeviceLane
            with self.ledger.lock:
                self.devices[device.name] = device
                if stream not in self._lanes:
                    self._lanes[stream] = kind(device, stream, self.ledger)
        return self._lanes[stream]

    # --- for the report

    def close(self) -> None:
        self._is_open = False
        self._kept.clear()

    def wait(self) -> None:
        """Wait for the work that it has seen. A failure is left for the program's next wait."""
        for stream in list(self._lanes):
            stream.drain()

    def read(self) -> None:
        """Bring the ledger up to date."""
        for lane in list(self._lanes.values()):
            lane.read()

    def absorb(self, inner: "Profiler") -> None:
        """Add all that a profile inside this one has seen."""
        inner.read()
        with self.ledger.lock:
            self.ledger.absorb(inner.ledger)
            self.devices |= inner.devices
            self.in_float64 |= inner.in_float64
            self.builds += inner.builds
            self.uploads += inner.uploads
