"""What is measured of a model when its run ends."""
