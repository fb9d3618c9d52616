"""The process and the machine that Broadloom runs in: their signals, settings, limits and forks."""
