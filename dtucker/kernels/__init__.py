"""Kernels, which compute partial results from one block of data and join those of neighbouring blocks."""
