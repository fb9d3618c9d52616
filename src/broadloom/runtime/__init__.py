"""Where JAX's code runs, and how it is compiled and cached."""
