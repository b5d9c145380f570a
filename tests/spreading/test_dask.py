import dataclasses
import gc
import itertools
import os
import signal
import socket
import sys
import threading
import time

import numpy as np
import pytest

import hetero as ht
from hetero.spreading.arrays.resident import ResidentSource
from hetero.spreading.on_device import held
from hetero.spreading.scheduling.job import Job
from hetero.spreading.workers import service
from tests.helpers import define, gather, python, script
from tests.spreading.images import Watched, image, increase, moved, periodic, stepped
from tests.spreading.test_spread import kernel_of

dask, distributed = map(pytest.importorskip, ["dask", "distributed"])
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def processes():
    with (
        # Or the cluster closes a nanny that is slow to replace its worker.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            env={"HETERO_DEVICE": "cpu", "HETERO_NUM_THREADS": "1"},
            **LOOPBACK,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def client(processes):
    """Of two workers, each in a process of its own, which a nanny replaces if it ends."""
    until(lambda: list(statuses(processes).values()) == ["running"] * 2)
    return processes


def until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def statuses(client):
    workers = client.sync(client.scheduler.identity)["workers"]
    return {address: each["status"] for address, each in workers.items()}


def test_a_notebooks_kernel_travels_with_its_helpers(client, monkeypatch):
    monkeypatch.setattr("hetero.spreading.workers.remote._HEAD_START", 120)  # so both get tiles
    blur = define(
        """
        def pair(a, i, j):
            return a[i, j] + a[max(i - 1, 0), j]

        @ht.kernel
        def blur(out, a, counts, change):
            i, j = ht.global_id()
            out[i, j] += change(pair(a, i, j))
            ht.atomic_add(counts, j % 2, 1)
        """
    )
    a, out, counts = (
        np.random.default_rng(0).random((600, 500)),
        np.ones((600, 500)),
        np.zeros(2, int),
    )
    with ht.spread(client, tile=(200, 300)) as run:
        blur[a.shape](out, a, counts, define("def double(x):\n    return 2 * x"))
    assert np.allclose(out, 1 + 2 * (a + np.r_[a[:1], a[:-1]])) and (counts == 150_000).all()
    assert sum(run.tiles.values()) == 6 and len(run.tiles) == 2 and all(run.tiles.values())
    assert np.allclose(ht.linalg.matvec(a, a[0], tile=(256, 256), devices=client), a @ a[0])
    with pytest.raises(IndexError, match=r"table\[places\[i\]\]"), ht.spread(client):
        gather[10](np.zeros(10), np.zeros(4), np.arange(10))


def test_classes_and_captured_tables_travel_too(client):
    table = np.arange(7)
    apply = define(
        """
        @dataclass
        class Line:
            slope: int

            def at(self, x):
                return self.slope * x + TABLE[x % 7]

        LINE = Line(3)

        @ht.kernel
        def apply(out, line=Line(2)):
            i = ht.global_id()
            out[i] = line.at(i) + LINE.at(0) + Line(5).slope
        """,
        dataclass=dataclasses.dataclass,
        TABLE=table,
        __name__="__main__",
    )
    out, places = np.zeros(1000, int), np.arange(1000)
    for first in (0, 9):
        table[0] = first
        with ht.spread(client, tile=300):
            apply[1000](out)
        assert np.array_equal(out, 2 * places + table[places % 7] + first + 5)


def test_lists_and_tasks(client):
    names = {
        "odd": define(
            "def odd(found):\n    if ht.global_id() % 2:\n        found.append(ht.global_id())"
        )
    }
    found = ht.List(np.int32, capacity=1)
    with ht.spread(client, tile=300):
        ht.kernel(names["odd"])[1000](found)
    assert found.numpy().tolist() == [*range(1, 1000, 2)]
    task = define(
        """
        def task(count):
            kernel[count](found := ht.List(np.int32))
            return len(found), 1 // (9 - count)
        """,
        kernel=ht.kernel(names["odd"]),
    )
    results = ht.imap(task, range(20), devices=client)
    assert [next(results)[0] for _ in range(9)] == [each // 2 for each in range(9)]
    with pytest.raises(ZeroDivisionError):
        next(results)


@ht.kernel
def slow_lookup(out, table):
    i = ht.global_id()
    place = i % len(table)
    for _ in range(300):
        place = table[place]
    out[i] += place


def test_a_result_that_is_slow_to_fetch_or_cannot_be_pickled(client, monkeypatch):
    monkeypatch.setattr("hetero.spreading.workers.remote._POLL_SECONDS", 0.002)
    assert next(ht.imap(np.ones, [2**22], devices=client)).sum() == 2**22
    with pytest.raises(TypeError, match="cannot be copied or pickled"):
        next(ht.imap(ht.List, [int], devices=client))


def test_killed_workers_cost_only_time(client):
    table, out = np.roll(np.arange(100_000), -1), np.ones(400_000, int)
    victims, has_ended = list(client.run(os.getpid).values()), threading.Event()

    def kill_when_under_way():
        while not run.timeline and not has_ended.wait(0.002):
            pass
        for victim in victims:
            os.kill(victim, signal.SIGKILL)

    with pytest.warns(ht.KernelWarning, match="Dask"), ht.spread(client, tile=10_000) as run:
        killer = threading.Thread(target=kill_when_under_way)
        killer.start()
        try:
            slow_lookup[out.shape](out, table)
        finally:
            has_ended.set()
            killer.join()
    assert np.array_equal(out, 1 + (np.arange(len(out)) + 300) % len(table))
    assert sum(run.tiles.values()) == 40


# --- workers that come and go. A `ht.KernelWarning` fails any test that does not expect it.

TILES, SIDE = 24, 40_000  # a tile is large enough to be scattered


@ht.kernel
def count_up(a, table):
    i = ht.global_id()
    a[i] += table[a[i]]


def spread_with(client, events, monkeypatch):
    """Run a launch, and each of `events` when the tile of that number is done."""
    done, commit, one_by_one = itertools.count(), Job.commit, threading.Lock()

    def commit_and_disturb(*arguments):
        phases = commit(*arguments)
        with one_by_one:
            events.get(next(done), lambda: None)()
        return phases

    monkeypatch.setattr(Job, "commit", commit_and_disturb)
    a = np.arange(TILES * SIDE) % 1000
    with ht.spread(client, tile=SIDE) as run:
        count_up[a.shape](a, np.ones(SIDE, int))
    assert np.array_equal(a, np.arange(len(a)) % 1000 + 1) and sum(run.tiles.values()) == TILES
    return {name.rpartition("/")[0] for name, count in run.tiles.items() if count}


def imap_with(client, events, monkeypatch):
    """Like `spread_with`. Both return the addresses of the workers that did some of the work."""

    def task(a):
        return a + 1, distributed.get_worker().address

    items, addresses = (np.full(SIDE, each) for each in range(TILES)), set()
    for number, (a, address) in enumerate(ht.imap(task, items, devices=client)):
        assert (a == number + 1).all()
        addresses.add(address)
        events.get(number, lambda: None)()
    assert number == TILES - 1
    return addresses


both_ways = pytest.mark.parametrize("work", [spread_with, imap_with], ids=["spread", "imap"])


class Team:
    """A real scheduler and real workers on TCP, but in this process, so they start at once."""

    def __init__(self, client):
        self.client, self.workers = client, []

    def add(self, port=0):
        async def start():
            options = {"nthreads": 1, "memory_limit": 0, "dashboard": False, "port": port}
            return await distributed.Worker(self.client.scheduler.address, **LOOPBACK, **options)

        self.workers.append(worker := self.client.sync(start))
        until(lambda: statuses(self.client).get(worker.address) == "running")
        return worker

    def retire(self, worker):
        assert self.client.retire_workers([worker.address])

    def close(self, worker):
        self.client.sync(worker.close, executor_wait=False)
        until(lambda: worker.address not in statuses(self.client))

    def set_status(self, worker, status):
        """As the worker's memory monitor does."""
        self.client.loop.add_callback(setattr, worker, "status", distributed.Status[status])
        until(lambda: statuses(self.client)[worker.address] == status)


@pytest.fixture
def team(monkeypatch):
    monkeypatch.setattr("hetero.spreading.workers.remote._POLL_SECONDS", 0.02)
    monkeypatch.setattr("hetero.spreading.workers.membership._RECENT", 0.05)
    monkeypatch.setattr("hetero.runtime.registry.physical_devices", lambda: [ht.device("cpu")])
    with (
        distributed.LocalCluster(
            n_workers=0, processes=False, protocol="tcp", **LOOPBACK
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield (team := Team(client))
        for worker in team.workers:
            client.sync(worker.close, executor_wait=False)


@both_ways
@pytest.mark.parametrize("leave", [Team.retire, Team.close])
def test_a_worker_leaves_and_the_other_goes_on(team, work, leave, monkeypatch):
    first, second = team.add(), team.add()
    assert second.address in work(team.client, {4: lambda: leave(team, first)}, monkeypatch)


@both_ways
def test_the_only_worker_restarts_on_its_address_again_and_again(team, work, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = team.add(port).address

    def restart():
        team.close(team.workers[-1])
        team.add(port)

    assert work(team.client, dict.fromkeys([2, 6, 10, 14], restart), monkeypatch) == {address}


@both_ways
def test_a_worker_stays_paused_and_the_other_takes_its_work(team, work, monkeypatch):
    first, _ = team.add(), team.add()
    work(team.client, {4: lambda: team.set_status(first, "paused")}, monkeypatch)
    assert statuses(team.client)[first.address] == "paused"


@both_ways
def test_a_worker_that_resumes_joins_in_again(team, work, monkeypatch):
    first, second = team.add(), team.add()

    def swap():
        team.set_status(first, "running")
        team.set_status(second, "paused")

    work(team.client, {2: lambda: team.set_status(first, "paused"), 12: swap}, monkeypatch)
    assert statuses(team.client)[second.address] == "paused"


@both_ways
@pytest.mark.parametrize("is_from_the_start", [False, True])
def test_the_only_worker_pauses_beyond_every_timeout(team, work, is_from_the_start, monkeypatch):
    monkeypatch.setattr("hetero.spreading.workers.remote._PATIENCE", 0.1)
    monkeypatch.setattr("hetero.spreading.workers.remote_tasks._LONGEST_SCATTER", 0.1)
    resume = threading.Timer(1, team.set_status, (worker := team.add(), "running"))

    def pause():
        team.set_status(worker, "paused")
        resume.start()

    if is_from_the_start:
        pause()
    work(team.client, {} if is_from_the_start else {4: pause}, monkeypatch)
    resume.join()


class Gate:
    """Holds up the tiles and the calls on a worker in this process, after they have started."""

    def __init__(self, worker, monkeypatch):
        self.is_reached, self.is_open, self.passed = threading.Event(), threading.Event(), 0
        real = service.LocalWorker

        def held_up(device):
            if threading.get_ident() in worker.active_threads:
                self.is_reached.set()
                assert self.is_open.wait(120)
                self.passed += 1
            return real(device)

        monkeypatch.setattr(service, "LocalWorker", held_up)

    def once_reached(self, *steps):
        def run():
            self.is_reached.wait(120)
            try:
                for step in steps:
                    step()
            finally:
                self.is_open.set()

        (thread := threading.Thread(target=run)).start()
        return thread


@both_ways
def test_restarts_in_the_middle_of_one_tile_are_not_blamed_on_it(team, work, monkeypatch):
    real, restarts = service.LocalWorker, []

    def restart_four_times(device):
        for worker in list(team.workers)[:4]:
            if threading.get_ident() in worker.active_threads:
                restarts.append(team.close(worker) or team.add())
        return real(device)

    team.add()
    monkeypatch.setattr(service, "LocalWorker", restart_four_times)
    assert work(team.client, {}, monkeypatch) == {team.workers[4].address} and len(restarts) == 4


def test_a_task_that_kills_each_worker_ends_the_job(team, monkeypatch):
    real = service.LocalWorker

    def die_and_be_replaced(device):
        for worker in list(team.workers):
            if threading.get_ident() in worker.active_threads:
                team.add()
                team.client.loop.add_callback(worker.batched_stream.abort)
                until(lambda: worker.address not in statuses(team.client))  # noqa: B023
        return real(device)

    team.add()
    monkeypatch.setattr(service, "LocalWorker", die_and_be_replaced)
    with pytest.raises(ht.DeviceError, match="every device") as caught:
        list(ht.imap(abs, [1], devices=team.client))
    assert len(team.workers) == 4
    addresses = {each.address for each in team.workers[:3]}  # a port may be given out again
    assert str(caught.value).count("died while it had this work") == len(addresses)


@both_ways
def test_a_worker_retires_in_the_middle_of_its_work(team, work, monkeypatch):
    first, second = team.add(), team.add()
    thread = Gate(first, monkeypatch).once_reached(lambda: team.retire(first))
    assert work(team.client, {}, monkeypatch) == {second.address}
    thread.join()


@both_ways
def test_a_worker_that_is_added_joins_in(team, work, monkeypatch):
    first = team.add()

    def has_got_work():
        return team.workers[1].active_threads or team.workers[1].state.executed_count

    thread = Gate(first, monkeypatch).once_reached(team.add, lambda: until(has_got_work))
    assert work(team.client, {}, monkeypatch) == {each.address for each in team.workers}
    thread.join()


@both_ways
def test_tasks_that_the_scheduler_drops_in_silence_run_again(team, work, monkeypatch):
    monkeypatch.setattr("hetero.spreading.workers.remote_tasks._STATUS_PERIOD", 0.2)
    name = team.client.id

    def drop_all(dask_scheduler):
        dask_scheduler.client_releases_keys(list(dask_scheduler.tasks), name)

    gate = Gate(team.add(), monkeypatch)
    thread = gate.once_reached(lambda: team.client.run_on_scheduler(drop_all))
    assert work(team.client, {}, monkeypatch)
    thread.join()


def test_a_call_that_has_started_on_a_worker_that_pauses_is_not_repeated(
    team, tmp_path, monkeypatch
):
    first, _ = team.add(), team.add()
    thread = Gate(first, monkeypatch).once_reached(
        lambda: team.set_status(first, "paused"),
        lambda: until(lambda: len(list(tmp_path.iterdir())) == 3),
    )
    paths = [tmp_path / str(each) for each in range(4)]
    assert list(ht.imap(os.mkdir, paths, devices=team.client)) == [None] * 4
    thread.join()


def test_closing_waits_for_the_call_under_way_and_starts_no_other(team, tmp_path, monkeypatch):
    worker = team.add()
    paths = (tmp_path / str(each) for each in itertools.count())
    is_first_taken = threading.Event()

    def inputs():
        yield next(paths)
        is_first_taken.wait(120)
        yield from paths

    results = ht.imap(os.mkdir, inputs(), devices=team.client, prefetch=4)
    next(results)
    gate, before = Gate(worker, monkeypatch), set(service._may_start)
    is_first_taken.set()
    until(lambda: gate.is_reached.is_set() and len(worker.state.ready) == 3)
    thread = gate.once_reached(lambda: until(lambda: len(service._may_start.keys() - before) == 4))
    results.close()
    assert gate.passed == 1 and len(list(tmp_path.iterdir())) == 2
    thread.join()
    team.client.submit(int, priority=-1).result()  # it runs after all that was queued
    assert gate.passed == 1


@both_ways
def test_a_client_that_is_closed_is_named(team, work, monkeypatch):
    team.add()
    client = distributed.Client(team.client.scheduler.address, set_as_default=False)
    for events in ({4: client.close}, {}):
        with pytest.raises(ht.DeviceError, match="Dask client is closed"):
            work(client, events, monkeypatch)


def test_a_closed_client_is_not_taken_for_a_failed_worker(team):
    """A result that came before the client closed is delivered after a later item has failed."""
    team.add()
    client = distributed.Client(team.client.scheduler.address, set_as_default=False)
    is_closed = threading.Event()

    def inputs():
        yield from (1, 2)
        is_closed.wait(120)
        yield 3

    results = ht.imap(abs, inputs(), devices=client)
    assert next(results) == 1
    scheduler = results.gi_frame.f_locals["scheduler"]
    until(lambda: scheduler._outcomes)
    client.close()
    is_closed.set()
    until(lambda: scheduler._is_over or scheduler._returned)
    assert next(results) == 2
    with pytest.raises(ht.DeviceError, match="Dask client is closed"):
        next(results)


@both_ways
def test_a_cluster_that_stays_empty_is_given_up(team, work, monkeypatch):
    monkeypatch.setattr("hetero.spreading.workers.remote._PATIENCE", 0.2)
    with pytest.raises(ht.DeviceError, match="has had no worker"):
        work(team.client, {}, monkeypatch)
    worker = team.add()
    with pytest.raises(ht.DeviceError, match=f"{worker.address}.*retired or restarted"):
        work(team.client, {4: lambda: team.close(worker)}, monkeypatch)


def test_a_worker_with_another_release_is_named(team, monkeypatch):
    team.add()
    releases = iter(["2.0"])
    monkeypatch.setattr(service, "release", lambda: next(releases, "1.0"))
    with pytest.raises(ht.DeviceError, match=r"hetero 1\.0, and the client has 2\.0"):
        list(ht.imap(abs, [1], devices=team.client))


def test_dask_knows_the_size_of_what_it_holds():
    from dask.sizeof import sizeof

    parcel = service.OpaqueValue(("a tile", {0: np.zeros(2**20), 1: np.zeros(2**20)}))
    assert 2**24 < sizeof(parcel) < 2**24 + 2**12


def test_what_goes_wrong_with_one_item_is_no_failure_of_the_worker(team):
    def raise_with_a_lock(_):
        raise ValueError(threading.Lock())

    team.add()
    for task, item, error, words in [
        (sys.exit, 3, SystemExit, "3"),
        (abs, threading.Lock(), TypeError, "cannot pickle"),
        (raise_with_a_lock, 0, RuntimeError, r"(?s)ValueError, which cannot.*raise ValueError"),
    ]:
        with pytest.raises(error, match=words):
            list(ht.imap(task, [item], devices=team.client))


# --- whole processes


@both_ways
def test_a_process_stands_still_for_a_while(client, work, monkeypatch):
    monkeypatch.setattr("hetero.spreading.workers.remote_tasks._LONGEST_SCATTER", 0.1)
    victim = next(iter(client.run(os.getpid).values()))
    resume = threading.Timer(2, os.kill, (victim, signal.SIGCONT))

    def stop():
        resume.start()
        os.kill(victim, signal.SIGSTOP)

    work(client, {4: stop}, monkeypatch)
    resume.join()


@both_ways
def test_the_whole_cluster_restarts(client, work, monkeypatch):
    before = statuses(client).keys()
    assert work(client, {4: lambda: client.restart(timeout=120)}, monkeypatch) - before


def test_ctrl_c_ends_an_endless_kernel_on_a_worker(client, tmp_path):
    path = script(
        tmp_path,
        """
        import os, signal, sys, threading, time
        import distributed
        from tests.helpers import spin

        client = distributed.Client(sys.argv[1])

        def in_tiles(state):
            with ht.spread(client, tile=2):
                spin[2](state)

        def in_tasks(state):
            list(ht.imap(spin_whole, [state], devices=client))

        def spin_whole(state):
            spin[2](state)

        def wait_until(*, is_busy):
            ask = lambda dask_worker: bool(dask_worker.active_threads)
            while any(client.run(ask).values()) != is_busy:
                time.sleep(0.05)

        def press_when_under_way():
            wait_until(is_busy=True)
            time.sleep(0.5)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for work in (in_tiles, in_tasks):
            threading.Thread(target=press_when_under_way).start()
            try:
                work(np.ones((2, 2), int))
            except KeyboardInterrupt:
                wait_until(is_busy=False)
                work(np.zeros((2, 2), int))
                print("usable")
        """,
    )
    assert python(path, client.scheduler.address).stdout.split() == ["usable"] * 2


def test_ctrl_c_a_fork_and_the_end_of_the_main_thread(client, tmp_path):
    path = script(
        tmp_path,
        """
        import atexit, os, signal, sys, threading
        import distributed
        from tests.helpers import add

        client = distributed.Client(sys.argv[1])

        def work():
            a = np.ones(100_000)
            with ht.spread(client, tile=50_000):
                add[a.shape](a, a, a)
            print(a.sum(), sum(ht.imap(abs, [-1, -2], devices=client)), flush=True)

        work()
        if not os.fork():
            try:
                work()
            except ht.DeviceError as error:
                print("forked" in str(error), flush=True)
            os._exit(0)
        os.wait()

        workers = client.run(os.getpid).values()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            for each in workers:
                os.kill(each, signal.SIGSTOP)
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            work()
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        finally:
            for each in workers:
                os.kill(each, signal.SIGCONT)
        threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()
        atexit.register(work)
        """,
    )
    right = "200000.0 3"
    printed = python(path, client.scheduler.address).stdout
    assert printed.splitlines() == [right, "True", "interrupted", right, right]


def test_stored_arrays_pipelines_and_reductions_on_workers(client):
    a, out = Watched(image(), (16, 32)), Watched(image(), (20, 20))
    either = define("def either(a, b):\n    return b if b % 2 else a")
    expected = stepped(image(), "wrap", 2)
    with ht.spread(client, tile=(35, 45)) as run:
        periodic[a.shape](middle := run.temporary(a.shape, "i4"), a)
        periodic[a.shape](out, middle)
        last, sums = ht.reduce(out, either), ht.scan(middle)
    assert np.array_equal(out.array, expected) and last == expected[expected % 2 == 1][-1]
    assert np.array_equal(sums, stepped(image(), "wrap").cumsum())


def test_halos_go_from_worker_to_worker(client, monkeypatch):
    monkeypatch.setattr("hetero.spreading.workers.remote._HEAD_START", 120)
    counts = np.zeros(1, "i4")
    with ht.spread(client) as run:
        old, new = run.array(image()), run.array(image())
        with monkeypatch.context() as patched:
            patched.setattr(ResidentSource, "_ask", None)  # by which the client would fetch them
            for number in range(4):
                periodic[old.shape](new, old)
                increase[old.shape](new, number)
                old, new = new, old
        assert moved(run) == 4 * 4 * 90 * 4 and len(run.tiles) == 2
        kernel_of("ht.atomic_add(out, 0, a[i, j])")[old.shape](counts, old)
        with pytest.raises(IndexError):
            increase[71, 90](old, 0)
        total = ht.reduce(old)
    expected = image()
    for number in range(4):
        expected = stepped(expected, "wrap") + number
    assert np.array_equal(old, expected) and total == counts[0] == expected.sum()
    del old, new
    gc.collect()
    until(lambda: not any(client.run(count_held_parts).values()))


def count_held_parts():
    return len(held._parts)


def test_a_killed_worker_loses_its_part_but_no_stored_update(client, monkeypatch):
    monkeypatch.setattr("hetero.spreading.workers.remote._HEAD_START", 120)
    victims = [next(iter(client.run(os.getpid).values()))]

    def kill(kind, index):
        if kind == "write" and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    stored = Watched(image(), (10, 30), kill)
    with ht.spread(client, tile=(10, 30)) as run:
        old, new = run.array(image()), run.array(image())
        with pytest.warns(ht.KernelWarning, match="died"):
            increase[old.shape](stored)
        for use in (lambda: periodic[old.shape](new, old), new.numpy, old.numpy):
            with pytest.raises(ht.DeviceError, match="lost"):
                use()
        client.wait_for_workers(2)
        increase[old.shape](again := run.array(image()))
    assert np.array_equal(stored.array, image() + 1) and np.array_equal(again, image() + 1)
