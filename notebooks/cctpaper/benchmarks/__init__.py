"""Speed and memory, each beside a baseline in one run."""
