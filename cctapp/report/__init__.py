"""What training on a folder ends with: a summary, and one self-contained HTML page."""
