"""Whether to trust a model: scores, curves and findings as plain values, and the page that shows them."""
