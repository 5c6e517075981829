"""One decision and its picture; the audit."""
