"""Reading and writing long tables and sparse tensors: CSV, FROSTT, Parquet and pandas."""
