"""Reading any table, whatever job it is for: its dialect, columns, times, numbers and bad rows."""
