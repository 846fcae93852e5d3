"""Threads, processes, Ctrl-C and the kernels' cache."""

import concurrent.futures
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import reference
from helpers import kernel_gradient
from numpy.testing import assert_allclose, assert_array_equal

import lcn
from lcn.kernels.runtime import threads as thread_limit


@pytest.fixture
def batch(rng):
    return rng.standard_normal((2, 2, 700, 800), "float32")


@pytest.mark.parametrize("threads", [1, 5])
def test_thread_count_does_not_matter(batch, monkeypatch, threads):
    expected = lcn.local_contrast_norm(batch), kernel_gradient("lcn", batch, batch[::-1])
    monkeypatch.setattr(thread_limit, "_default", None)  # To have it put back.
    lcn.set_num_threads(threads)
    assert lcn.get_num_threads() == threads
    assert_array_equal(lcn.local_contrast_norm(batch), expected[0])
    assert_array_equal(kernel_gradient("lcn", batch, batch[::-1]), expected[1])


def test_eight_threads_at_once(batch):
    inputs = [batch * scale for scale in range(1, 17)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lcn.local_contrast_norm, inputs))
    assert_array_equal(results, [lcn.local_contrast_norm(x) for x in inputs])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", multiprocessing.get_all_start_methods())
def test_process_pools_after_the_parent_ran_a_kernel(batch, start):
    expected = lcn.local_contrast_norm(batch)
    with multiprocessing.get_context(start).Pool(2) as pool:
        results = pool.map_async(lcn.local_contrast_norm, [batch] * 3).get(timeout=120)
    assert_array_equal(results, [expected] * 3)


def start(script, folder=None, **variables):
    """A variable that is None is removed from the environment."""
    environment = {name: str(value) for name, value in (os.environ | variables).items() if value}
    return subprocess.Popen(
        [sys.executable, "-c", f"import numpy as np, lcn\n{script}"],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    try:
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return output.strip()


def test_a_new_process_loads_the_kernel_from_disk_and_obeys_the_thread_limit(batch):
    lcn.local_contrast_norm(batch)
    script = """
import sys, threading, numba.core.event
with numba.core.event.install_recorder("numba:compile") as compilations:
    lcn.local_contrast_norm(np.ones((2, 2, 700, 800), "float32"))
print(len(compilations.buffer), threading.active_count())
print({"theano", "pytensor", "jax", "dask", "sklearn"} & set(sys.modules))
"""
    assert output_of(start(script, NUMBA_NUM_THREADS=1)) == "0 1\nset()"
    assert output_of(start(script, NUMBA_NUM_THREADS=3, OMP_NUM_THREADS=1)) == "0 3\nset()"
    assert output_of(start(script, NUMBA_NUM_THREADS=None, OMP_NUM_THREADS="4,2")) == "0 4\nset()"
    assert output_of(start(f"lcn.set_num_threads(1){script}", NUMBA_NUM_THREADS=3)) == "0 1\nset()"


def test_processes_share_a_cold_cache(rng, tmp_path):
    x = rng.standard_normal((2, 3, 20, 20))
    np.save(tmp_path / "x.npy", x)

    def start_on(dtype, name):
        script = f"np.save('{name}', lcn.global_contrast_norm(np.load('x.npy').astype('{dtype}')))"
        return start(script, tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache")

    for cache in "cold", "warm":
        jobs = [(dtype, f"{cache}{i}.npy") for i, dtype in enumerate(["f4", "f4", "f8"])]
        processes = [start_on(*job) for job in jobs]
        for process, (dtype, name) in zip(processes, jobs, strict=True):
            output_of(process)
            assert_array_equal(np.load(tmp_path / name), lcn.global_contrast_norm(x.astype(dtype)))
    code, indexes = (list((tmp_path / "cache").rglob(f"*.{kind}")) for kind in ("nbc", "nbi"))
    assert len(code) == len(indexes) > 0


@pytest.fixture
def installation(tmp_path):
    """A copy of the package, which a process that starts beside it imports."""
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(lcn.__file__).parent, tmp_path / "lcn", ignore=ignored)


ONE_VALUE = "print(lcn.local_response_norm(np.ones((1, 1))).item())"
EXPECTED = reference.lrn(np.ones((1, 1, 1, 1))).item()


def test_read_only_installation_and_home(installation, tmp_path):
    # Permissions do not stop root, but a file in a folder's place does.
    for module in list(installation.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    home = tmp_path / "home"
    home.touch()
    before = set(tmp_path.rglob("*"))
    script = f"assert lcn.__file__.startswith({str(installation)!r})\n{ONE_VALUE}"
    process = start(script, tmp_path, HOME=home, XDG_CACHE_HOME=None, NUMBA_CACHE_DIR=None)
    assert_allclose(float(output_of(process)), EXPECTED)
    assert set(tmp_path.rglob("*")) == before


def test_an_upgrade_never_runs_a_stale_kernel(installation, tmp_path):
    assert_allclose(float(output_of(start(ONE_VALUE, tmp_path, NUMBA_CACHE_DIR=None))), EXPECTED)
    assert list(installation.rglob("*.nbc"))
    # Not the file that the kernel stands in, which is the only one that Numba watches.
    with (installation / "kernels" / "simd" / "elementary.py").open("a") as source:
        source.write("to_minus_three_quarters = inline(lambda base: base * 0 + 7)\n")
    assert float(output_of(start(ONE_VALUE, tmp_path, NUMBA_CACHE_DIR=None))) == 7


def test_a_damaged_cache_is_compiled_again(tmp_path):
    for damaged in "nothing", "*.nbc", "*.nbi":
        for file in tmp_path.rglob(damaged):
            file.write_bytes(file.read_bytes()[:40])
        assert_allclose(float(output_of(start(ONE_VALUE, NUMBA_CACHE_DIR=tmp_path))), EXPECTED)
    assert min(file.stat().st_size for file in tmp_path.rglob("*.nb?")) > 40


def test_a_full_disk_only_goes_without_the_cache(tmp_path):
    script = f"import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))\n{ONE_VALUE}"
    process = start(script, NUMBA_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1)
    assert_allclose(float(output_of(process)), EXPECTED)
    assert not list(tmp_path.rglob("*.nbc"))


def test_without_avx(tmp_path):
    settings = dict(NUMBA_ENABLE_AVX="0", NUMBA_CPU_NAME=None, NUMBA_CPU_FEATURES=None)
    assert_allclose(float(output_of(start(ONE_VALUE, **settings))), EXPECTED)


def test_without_the_compiler_there_is_a_clear_message_and_the_formula():
    script = """
try:
    lcn.local_contrast_norm(np.eye(5))
except RuntimeError as error:
    print(error)
print(lcn.local_response_norm(np.ones((1, 1)), fused=False).item())
"""
    message, value = output_of(start(script, NUMBA_DISABLE_JIT=1)).splitlines()
    assert "NUMBA_DISABLE_JIT" in message and "fused=False" in message
    assert_allclose(float(value), EXPECTED)


def test_a_fork_while_another_thread_compiles(tmp_path):
    script = f"""
import os, signal, threading, numba.core.event
class Listener(numba.core.event.Listener):
    on_start = on_end = lambda self, event: compiling.set()
compiling = threading.Event()
numba.core.event.register("numba:compile", Listener())
threading.Thread(target=lcn.local_response_norm, args=[np.ones((1, 1))]).start()
compiling.wait()
if os.fork() == 0:
    signal.alarm(100)
    {ONE_VALUE}
else:
    assert os.wait()[1] == 0
"""
    assert_allclose(float(output_of(start(script, NUMBA_CACHE_DIR=tmp_path))), EXPECTED)


def test_a_call_where_no_thread_can_start():
    # As in a thread that outlives the main script, on Python 3.12.1.
    script = """
import threading
def refuse(thread):
    raise RuntimeError("can't create new thread at interpreter shutdown")
def call_late():
    threading.main_thread().join()
    threading.Thread.start = refuse
    print(lcn.local_response_norm(np.ones((9, 1, 300, 300))).min())
threading.Thread(target=call_late).start()
"""
    assert_allclose(float(output_of(start(script, NUMBA_NUM_THREADS=2))), EXPECTED)


def test_ctrl_c_stops_a_long_call():
    # The call would run for many minutes. Its arrays take memory only as they are written.
    script = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.zeros((3000, 1, 500, 500))
before = lcn.local_standardize(x[0, 0, :9, :9] + 1)
lcn.local_standardize(x[:1], 999, sigma=np.inf)  # Numba's compiler can swallow an interrupt.
try:
    print("started", flush=True)
    lcn.local_standardize(x, 999, sigma=np.inf)
except KeyboardInterrupt:
    print("stopped", np.array_equal(lcn.local_standardize(x[0, 0, :9, :9] + 1), before))
"""
    process = start(script, NUMBA_NUM_THREADS=2)
    assert process.stdout.readline() == "started\n"
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    assert output_of(process) == "stopped True"
