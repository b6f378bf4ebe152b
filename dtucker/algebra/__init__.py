"""Linear algebra on tensors that fit in memory: mode products, the Tucker form, PARAFAC and bases."""
