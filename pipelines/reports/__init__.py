"""What the reports of all jobs share: the page, and the look of its charts."""
