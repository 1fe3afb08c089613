"""Teaching a model what a curator has decided."""
