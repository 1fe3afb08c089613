"""Reading the inputs that only the images job has: pictures and word vectors."""
