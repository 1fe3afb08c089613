"""Reading rows of numbers with their ids and labels. Image features and series both go through `reader`."""
