"""Files and folders on any fsspec URL: finding, reading and fingerprinting them."""
