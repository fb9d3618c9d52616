"""From rows to outputs, by a weighted list of trained networks."""
