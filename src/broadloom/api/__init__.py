"""`train` and `inspect`. Each is imported on first use, so that `inspect` does not wait for the models."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"inspection": ["inspect"], "training": ["train"]}
)
