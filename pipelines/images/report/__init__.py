"""`images report`: the page, its charts, and the summaries for a terminal."""
