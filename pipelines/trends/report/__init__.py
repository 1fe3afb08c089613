"""`trends report` and `trends shapes`: the page, and the charts in it."""
