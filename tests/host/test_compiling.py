"""Compiled programs: kept on disk apart from the host's, bounded in memory, and never out of date."""

import gc
import os
import subprocess
import sys
import weakref
import zlib
from dataclasses import dataclass

import jax
import jaxlib.utils
import numpy as np
import pytest

from broadloom.runtime import compilation_cache, devices

X = np.arange(4, dtype=np.float32)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    chosen = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    yield tmp_path / "broadloom"
    jax.config.update("jax_compilation_cache_dir", chosen)


@pytest.fixture
def compilations(monkeypatch):
    found, real = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *args: found.append(1) or real(*args))
    return found


def afresh(function, *args):
    """As a new process would run it."""
    return np.asarray(devices.compiled_for_caller(function, devices.one_core(), *args)(*args))


def double(x):
    return 2 * x


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "damage",
    [
        lambda entry, key: b"",
        lambda entry, key: entry[: len(entry) // 2],
        lambda entry, key: entry[:-50] + bytes([entry[-50] ^ 1]) + entry[-49:],
        lambda entry, key: zlib.compress(key.encode() + b"no program"),
    ],
    ids=["empty", "cut off", "one bit", "unloadable"],
)
def test_a_damaged_entry_heals(cache, compilations, damage):
    afresh(double, X)
    afresh(double, X)
    assert len(compilations) == 1
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes(), entry.stem))
    for _ in range(2):
        np.testing.assert_array_equal(afresh(double, X), 2 * X)
    assert len(compilations) == 2


def test_programs_that_differ_only_in_a_constant_or_in_the_argument_used_are_told_apart(cache):
    large = np.zeros(5000, np.float32)
    changed = large.copy()
    changed[2500] = 1
    assert afresh(lambda x: (x[0] + large).sum(), X) == 0
    assert afresh(lambda x: (x[0] + changed).sum(), X) == 1
    assert afresh(lambda a, b: a + 1, X, -X)[1] == 2
    assert afresh(lambda a, b: b + 1, X, -X)[1] == 0


def test_a_program_that_calls_back_into_python_runs_and_is_not_stored(cache):
    seen = []
    afresh(lambda x: jax.debug.callback(lambda value: seen.append(value), x) or x, X)
    assert len(seen) == 1
    assert not cache.exists()


def test_the_least_recently_used_entry_makes_room(cache, monkeypatch):
    monkeypatch.setattr(compilation_cache, "_MAX_BYTES", 2500)
    for age, key in enumerate(["newer", "older"]):
        compilation_cache.write(key, os.urandom(1000))
        os.utime(cache / f"{key}.xla", (100 - age, 100 - age))
    (cache / "the-hosts-cache").write_bytes(bytes(5000))
    assert compilation_cache.read("older")
    compilation_cache.write("newest", os.urandom(1000))
    assert {path.stem for path in cache.iterdir()} == {"older", "newest", "the-hosts-cache"}


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.write_text("a file in the folder's place")
    np.testing.assert_array_equal(afresh(double, X), 2 * X)


@dataclass(frozen=True)
class Factor:
    value: int


def scale(factor, x):
    return factor.value * x


def test_all_cores_share_one_compilation_and_xlas_log_level_is_put_back(cache, compilations, monkeypatch):
    levels = []
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")
    monkeypatch.setattr(jaxlib.utils, "absl_set_min_log_level", levels.append)
    for core in range(2):
        assert devices.compiled(scale, Factor(-1), devices.one_core(core), X)(X).device == devices.one_core(core)
    assert len(compilations) == 1
    assert levels == [3, 1]


def test_nothing_keeps_a_program_once_newer_ones_have_displaced_it(cache):
    factor = Factor(0)
    program = devices.compiled(scale, factor, devices.one_core(), X)
    program(X)
    assert devices.compiled(scale, Factor(0), devices.one_core(), X) is program
    references = weakref.ref(factor), weakref.ref(program._executable)
    del factor, program
    for value in range(devices._KEPT_PROGRAMS):
        devices.compiled(scale, Factor(1 + value), devices.one_core(), X)
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_the_hosts_programs_and_broadlooms_keep_to_their_own_caches(tmp_path):
    code = """
import os, jax, numpy as np
from broadloom.runtime import devices
x = np.ones(3, np.float32)
ours = lambda factor: devices.compiled_for_caller(lambda x: x * factor, devices.one_core(), x)(x)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
settings = dict(jax.config.values)
ours(2)
assert jax.config.values == settings
jax.jit(lambda x: x * 3)(x)
jax.config.update("jax_compilation_cache_dir", "chosen")
jax.jit(lambda x: x * 4)(x)
ours(5)
"""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    assert [path.suffix for path in (tmp_path / "broadloom").iterdir()] == [".xla"]
    assert sorted(path.name[-4:] for path in (tmp_path / "chosen").iterdir()) == [".xla", "ache"]
