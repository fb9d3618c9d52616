"""The process and the machine that Broadloom runs in. Nothing here imports JAX.

As a library, Broadloom leaves the signals, settings and threads of the program around it as it found them.

- `resources`: how much memory and how many cores the process may use.
- `threads`: an ordered, threaded map, and a limit on the threads of BLAS.
- `files`: atomic writes.
- `signals`: Ctrl-C and SIGTERM.
- `garbage`: collecting less often during training.
- `shared_settings`: changing a process-wide setting for the length of a call.
- `forks`: whether Polars and JAX can run in a forked process.
- `plain_rows`: reading a table without Polars, in a process where it cannot run.
"""
