"""Tensors that can be reduced and mapped, wherever their blocks are."""
