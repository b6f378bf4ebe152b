"""Mode products, HOSVD and gauge fixing, on arrays that fit in memory."""
