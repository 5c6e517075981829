"""The demos of the teaching notebooks. Each is a pure drawing function and some controls."""
