"""Carries out the schedules of `scheduling/grid_schedules.py`, which let a GPU's threads cooperate.

Each of these passes turns the code of a work-item into the code of a thread, as `map_to_grid` does.
"""
