"""The CNN of the paper and its hyperparameter search."""
