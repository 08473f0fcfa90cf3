"""A `RunSpec` in, a run's folder out. Planning a run and reading its folder never import JAX."""
