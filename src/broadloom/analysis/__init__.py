"""Whether to trust a model, and why it predicts what it does. Nothing is imported here, so that `train` stays quick."""
