"""More programs of each kind, from several fields, and spelt in less regular ways."""

from benchmarks.loops.applications import habits, pairs, rearrangements, statistics

PROGRAMS = [*pairs.PROGRAMS, *statistics.PROGRAMS, *rearrangements.PROGRAMS, *habits.PROGRAMS]
