"""Plan once per structure.

The planner is ordinary Python. Run on symbolic integers, it leaves behind a host function: guards for the
branches that it took, straight-line arithmetic for sizes, and a launch. Later calls run only that function.
"""
