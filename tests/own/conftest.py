import jax
import pytest

from broadloom import runtime


@pytest.fixture(scope="module")
def quick_compilation():
    """For tests of many small networks, which take far longer to optimise than to run."""
    jax.config.update("jax_disable_most_optimizations", True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(runtime._CPU_OPTIONS, "xla_backend_optimization_level", 0)
        yield
    jax.config.update("jax_disable_most_optimizations", False)
    runtime._compile.cache_clear()
