"""Where the words that a team of threads shares lie, in bytes. Each is an int64."""

LINE = 128  # what different threads write stays this far apart, out of each other's cache lines

# From the team's address.
IS_BUSY = 0
FUNCTION, BLOCK, GRAIN, MEMBERS, ACQUIRE, RELEASE, YIELD = range(LINE, LINE + 7 * 8, 8)
SEATS = 2 * LINE

# From a seat's address. NEXT and STOP are what is left of its share of the work-items.
STATE, LOCK, TEAM = 0, 8, 16
NEXT, STOP = LINE, LINE + 8
SEAT = 2 * LINE

IDLE, INVITED, WORKING, ASLEEP = range(4)
