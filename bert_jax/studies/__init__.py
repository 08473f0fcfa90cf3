"""Arms × seeds: declaring, planning and running them. JAX is imported only to check or train runs."""
