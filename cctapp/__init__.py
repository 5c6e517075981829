"""The application: from a folder of one's own photos to a model, its report, and predictions."""
