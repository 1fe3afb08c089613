"""scikit-learn estimators, on the same code as the pipelines."""
