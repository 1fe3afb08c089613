"""Flag and name images of classes never trained on."""
