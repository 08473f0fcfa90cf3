"""Arms × seeds: declaring, planning and running them. Never imports JAX."""
