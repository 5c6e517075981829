"""Other papers' methods, on the same backbones and in the same loop."""
