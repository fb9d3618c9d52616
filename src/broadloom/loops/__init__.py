"""For training loops that users write: `Dataset`, `Trainer` and `to_model`."""
