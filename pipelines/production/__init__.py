"""What runs need once they repeat: refits, the log of alerts sent, chat messages, and health checks."""
