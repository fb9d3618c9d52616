"""One compiled step and one loop for every model. Importing its modules imports JAX."""
