"""Stories: alerts that share posts, with a title, sizes and examples. `scan` writes them."""
