"""From result files to statistics, tables and reports. Never imports JAX."""
