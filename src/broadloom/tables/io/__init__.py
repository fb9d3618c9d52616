"""From files and frames to batches of raw cells. Each format has a module with its kind of `Fragment`."""
