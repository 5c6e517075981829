"""Reads a folder and its tables into one manifest, with a row for each image."""
