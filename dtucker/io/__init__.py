"""Inputs as blocks with NaN gaps; outputs and stored models."""
