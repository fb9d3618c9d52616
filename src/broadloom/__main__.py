from broadloom.cli import run

raise SystemExit(run())
