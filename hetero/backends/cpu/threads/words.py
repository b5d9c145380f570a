"""Where the words that Python and compiled code share lie, in bytes. Each is an int64."""

LINE = 128  # what different threads write stays this far apart, out of each other's cache lines

# From the address of a job, which is one launch. Its inputs are in a block that starts with the
# address of its watch.
JOB_POOL, JOB_FUNCTION, JOB_COUNT, JOB_GRAIN, JOB_MEMBERS = range(0, 5 * 8, 8)

# From the address of a watch.
IS_DUE = 0  # safepoints call `attend` only while this is set
STOPPED = 8  # why the launch must end, or 0
THREAD = 16  # the thread that launches
HANDLES_SIGNALS = 24  # whether that is Python's main thread
GATE = 32  # the address of a word that holds the thread which is about to fork, or 0
EXCEPTION = 40  # three words: the type, value and traceback of what a signal handler raised
RUNNING = LINE  # how many launches are under way; a signal handler may make one inside another
WATCH = 2 * LINE

BY_HANDLER, BY_REQUEST, OUT_OF_MEMORY = range(1, 4)  # values of STOPPED

# From the address of a team.
IS_BUSY = 0
FUNCTION, BLOCK, GRAIN, MEMBERS = range(LINE, LINE + 4 * 8, 8)
SEATS = 2 * LINE

# From the address of a seat. NEXT and STOP are what is left of its share of the work-items.
STATE, LOCK, POOL = 0, 8, 16
NEXT, STOP = LINE, LINE + 8
SEAT = 2 * LINE

IDLE, INVITED, WORKING, ASLEEP = range(4)  # values of STATE
