"""A user's own folder: reading it, training on it, and the report."""
