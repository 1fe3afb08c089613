"""What the reports of all jobs share: the page, its charts, and rows as short lists, CSV or JSON."""
