"""The default method. `fit.py` has the whole of it in outline."""
