"""`trends backtest`: judging forecasts on held-out data, beside other detectors."""
