"""The trace-norm models of Tomioka, Hayashi and Kashima: Constraint, Mixture, and one mode as a matrix."""
