"""Pictures of chosen images. Each is one call to `Lab.picture`."""
