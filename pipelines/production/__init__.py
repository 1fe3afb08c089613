"""What only scheduled runs need: refits, the log of alerts sent, and the health of a run."""
