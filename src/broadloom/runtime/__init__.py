"""Where JAX's code runs, and how it is compiled and cached.

- `devices` is the entry point: it chooses a device, and compiles a function for it.
- `compiling` compiles ahead of time, once for all devices of a kind.
- `compilation_cache` keeps compiled programs on disk, for later processes.
- `user_code` fingerprints the user's own functions, so that a change in one invalidates what was compiled with it.
"""
