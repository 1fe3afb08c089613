"""Finding topics in text: hashtags, words, watchlists, and lists in a cell."""
