"""`images discover`: groups of images that the model's classes do not explain."""
