"""The `hetero_device` fixture: a test that takes it runs once on each device."""

from collections.abc import Iterator
from typing import Any

import pytest

from hetero.language.errors import DeviceError
from hetero.runtime import registry
from hetero.runtime.device.devices import Device

_CHOSEN = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--hetero-device",
        action="append",
        default=[],
        metavar="NAME",
        help="run tests that take hetero_device on this device, and fail if it is missing "
        "(repeatable; by default, every device found)",
    )
    parser.addoption(
        "--hetero-debug", action="store_true", help="run every launch as under ht.debug()"
    )


def pytest_configure(config: pytest.Config) -> None:
    try:
        names = [registry.device(name).name for name in config.getoption("--hetero-device")]
    except DeviceError as error:
        raise pytest.UsageError(f"--hetero-device: {error}") from None
    config.stash[_CHOSEN] = list(dict.fromkeys(names))
    if config.getoption("--hetero-debug"):
        from hetero.debugging.debugger import debug_all_threads

        debug_all_threads()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "hetero_device" in metafunc.fixturenames:
        names = metafunc.config.stash[_CHOSEN] or _every_device()
        metafunc.parametrize("hetero_device", names, indirect=True)


def _every_device() -> list[Any]:
    """A backend that is missing or broken shows as a skip, with the reason."""
    cases: list[Any] = []
    for backend in registry.BACKENDS:
        cases += [device.name for device in registry.devices(backend)]
        if problems := registry.problems(backend):
            reason = f"{backend} is not usable: {' '.join(problems)}"
            cases.append(pytest.param(backend, marks=pytest.mark.skip(reason=reason)))
    return cases


@pytest.fixture
def hetero_device(request: pytest.FixtureRequest) -> Iterator[Device]:
    """Each device in turn, current for the length of the test."""
    with registry.device(request.param) as device:
        yield device
    device.synchronize()  # so that a failure that nobody waited for is charged to this test
