"""`images predict`: surveying the batches, refining the names, and labelling every image."""
