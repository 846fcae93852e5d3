import collections
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import lcn

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption("--backend", help="theano or pytensor; default: Theano if it is installed")
    parser.addoption("--device", default="cpu", help="with -m device: opencl0:0, jax or gpu")
    parser.addoption("--cases", type=int, help="run at most this many cases of each test")


@pytest.hookimpl(tryfirst=True)  # Before -m reads the marks.
def pytest_collection_modifyitems(config, items):
    cases = collections.defaultdict(list)
    for item in items:
        cases[item.nodeid.partition("[")[0]].append(item)
        if "library" in item.fixturenames:
            item.add_marker("library")
    if most := config.getoption("--cases"):
        kept = {item for all_ in cases.values() for item in all_[:: math.ceil(len(all_) / most)]}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(scope="session")
def library(request, device):
    return lcn.load_backend(request.config.getoption("--backend"), device)


@pytest.fixture
def theano(library):
    if library.__name__ != "theano":
        pytest.skip("needs Theano")
    return library


@pytest.fixture(scope="session")
def quick_mode(library):
    """All the rewrites, but no machine code: large plain graphs take minutes to compile."""
    if library.__name__ == "theano":
        return None  # Its convolution exists only in C.
    return library.compile.Mode(linker="py", optimizer="fast_run")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def photos():
    """Crops with saturated and black regions, on the scale of 0 to 255."""
    from skimage import data

    astronaut = data.astronaut()[300:420, 340:480].transpose(2, 0, 1)
    camera = np.clip(data.camera()[60:180, 120:260] * 1.3, 0, 255).astype("uint8")
    return np.stack([astronaut, np.stack([camera] * 3)])
