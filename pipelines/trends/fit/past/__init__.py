"""What a model learns from: the past trends, the verdicts on them, and a sample of the windows."""
