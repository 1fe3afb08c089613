"""Reading the inputs of the trends job: dumps of posts, tables of counts, and onsets."""
