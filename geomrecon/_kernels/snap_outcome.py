"""How a snapping solve ends, as both bodies judge it."""

from enum import IntEnum

# The recurrence drifts from the true residual. A result is accepted only if the true one is below
# this or the tolerance: rounding alone keeps it above a tight tolerance when α is large.
ACCEPTED_RESIDUAL = 1e-5


class Status(IntEnum):
    SOLVED = 0
    BAD_FACE = 1
    NEGATIVE_ALPHA = 2
    NOT_CONVERGED = 3
