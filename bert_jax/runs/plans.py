"""What plans share. A plan is a checked description of a run, made without training or importing JAX.

An identity hashes all that can change the result: settings, the inputs' contents, the parent's identity
and `RESULTS_VERSION`. Paths and names stay out.
"""

# Raise it when a default changes, or when the test of known losses shows other results.
RESULTS_VERSION = 1
