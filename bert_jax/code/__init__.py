"""Which code stands behind a result. It is read from the source, so nothing is imported to tell."""
