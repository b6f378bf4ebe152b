"""Long tables and sparse tensors, in text, Parquet and pandas."""
