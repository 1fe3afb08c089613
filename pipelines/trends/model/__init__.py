"""A fitted trend model: how it turns counts into scores. It knows nothing of how it was fitted."""
