"""A fitted image model: how it scores and labels features. It knows nothing of how it was fitted."""
