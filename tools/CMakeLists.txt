# The planner and the load generator.
