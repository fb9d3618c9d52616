import jax
import pytest

from broadloom.runtime import devices


@pytest.fixture(scope="module")
def quick_compilation():
    """For tests of many small networks, which take far longer to optimise than to run."""
    jax.config.update("jax_disable_most_optimizations", True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(devices._CPU_OPTIONS, "xla_backend_optimization_level", 0)
        yield
    jax.config.update("jax_disable_most_optimizations", False)
    devices._compile.cache_clear()
