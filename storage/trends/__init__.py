"""The files of the trends job: its dumps, what ingest keeps of them, and tables of onsets and verdicts."""
