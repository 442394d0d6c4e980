"""The scorers, one to a file. Each ranks the columns that still have a model."""
