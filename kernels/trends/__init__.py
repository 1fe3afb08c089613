"""The loops of the trends job: signals of counts, bursts of scores, and the training loss."""
