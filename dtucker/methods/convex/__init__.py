"""The convex trace-norm methods of Tomioka, Hayashi and Kashima."""
