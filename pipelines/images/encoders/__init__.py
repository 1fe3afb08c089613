"""Pretrained models that turn pictures and class names into vectors."""
