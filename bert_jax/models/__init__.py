"""What a paper would draw: the encoder and its heads, as plain Linen modules."""
