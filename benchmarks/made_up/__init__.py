"""Kinds of made-up data crossed with kinds of gap, on which the default fit meets the plain fills.

To look into one row of the table:

    from benchmarks.made_up import draw_problem

    problem = draw_problem(17, seed=0)
    model = dtucker.fit(problem.given, **problem.options)
    problem.error(model.fill(problem.given))
"""

from benchmarks.made_up.problems import PROBLEMS, draw_problem

__all__ = ["PROBLEMS", "draw_problem"]
