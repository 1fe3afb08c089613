"""Reading rows of numbers and their labels: image features and series."""
