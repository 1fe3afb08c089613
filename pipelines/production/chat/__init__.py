"""Posting to a chat channel through `--webhook`: new stories, and notices about the runs."""
