"""The layout of the memory that Python and compiled code share.

Each field is an int64, which is called a word. The constants here are their offsets in bytes.
"""

from hetero.compiler.scheduling.scatters import LOCK_COUNT, LOCK_WORDS, WAY_WORD

# Words that different threads write are this far apart, so that they share no cache line.
LINE = 128

# The fields of a job, which describes one launch. Its inputs are in a separate block, which starts
# with the address of its watch.
JOB_POOL, JOB_FUNCTION, JOB_COUNT, JOB_GRAIN, JOB_MEMBERS, JOB_WAY = range(0, 6 * 8, 8)
NO_ATOMICS = -1  # JOB_WAY is this, or else the way in which the launch would like to make them.

# The fields of a watch.
IS_DUE = 0  # Safepoints call `attend` only while this is set.
STOPPED = 8  # The reason why the launch must end, or 0.
THREAD = 16  # The id of the thread that launches.
HANDLES_SIGNALS = 24  # Whether that is Python's main thread.
GATE = 32  # The address of a word with the id of the thread that is about to fork, or 0.
EXCEPTION = 40  # Three words: the type, value and traceback of what a signal handler raised.
HANDLER = 64  # The address of a Python function that handles Ctrl-C.
RUNNING = LINE  # The number of running launches. A signal handler may start one inside another.
WAY = 8 * WAY_WORD  # The way in which the running launch may make its atomics. Its locks follow.
LOCK_BYTES = 8 * LOCK_WORDS
WATCH = WAY + (1 + LOCK_COUNT) * LOCK_BYTES

# The gate is followed by the number of launches that have atomics, and then by the id of the thread
# whose launch makes plain updates in their place, or 0.
UPDATERS, PLAIN_UPDATER = LINE, LINE + 8

BY_HANDLER, BY_REQUEST, OUT_OF_MEMORY = range(1, 4)  # These are the values of STOPPED.

# The fields of a thread pool. They are followed by a slot for each thread.
IS_BUSY = 0
FUNCTION, BLOCK, GRAIN, MEMBERS = range(LINE, LINE + 4 * 8, 8)
SLOTS = 2 * LINE

# The fields of a slot. The work-items from NEXT to STOP are what is left of that thread's share.
STATE, LOCK, POOL = 0, 8, 16
NEXT, STOP = LINE, LINE + 8
SLOT = 2 * LINE

IDLE, INVITED, WORKING, ASLEEP = range(4)  # These are the values of STATE.
