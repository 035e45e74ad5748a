"""The threads that share the blocks of a kernel. They never take the GIL.

A sleeping thread takes about 25 µs to wake, so a helper first waits for the next job awake, and
yields its CPU at each turn. GNU OpenMP is no substitute: it hangs after `fork`.
"""

from libc.math cimport sqrt
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

import os
import threading


cdef extern from "run/threads.hpp" namespace "threads" nogil:
    cdef cppclass Monitor:
        void lock()
        void unlock()
        void wait()
        void notify()

    cdef cppclass FloatMode:
        void save()
        void restore()

    bint alone  # for each thread
    double microseconds()
    void give_way()
    void nap()
    bint start(void (*)(void*) noexcept nogil, void*)
    void* allocate "::operator new"(size_t)
    void release "::operator delete"(void*)
    bint runs_out_of_memory(void (*)(void*) noexcept nogil, void*)
    bint has_raised_for_a_signal()

cdef extern from "Python.h" nogil:
    unsigned long PyThread_get_thread_ident()

cdef enum:
    MOST_SEATS = 256
    FIRST_SCRATCH = 16384  # bytes, on the stack
    # Work, in nanoseconds
    ALONE = 16_000  # up to here, a second thread costs more than it saves
    BRIEF = 150_000  # and up to here, unless it is awake already
    LONGEST_BLOCK = 1_000_000
    # Waits, in microseconds
    AWAKE_FOR_A_JOB = 200
    AWAKE_FOR_A_HELPER = 2000
    BETWEEN_SIGNAL_CHECKS = 100_000


cdef struct Cursor:  # over the blocks that one seat starts with, on a cache line of its own
    atomic[Py_ssize_t] next
    Py_ssize_t stop
    char padding[48]

cdef struct Job:
    Task task
    const void* arguments
    Plan plan
    FloatMode float_mode
    Cursor cursors[MOST_SEATS]
    atomic[Py_ssize_t] stop  # no block from this one on is started
    atomic[bint] out_of_memory
    atomic[bint] interrupted
    atomic[int] helpers  # that are at work on it
    bint hears_signals
    int taken  # seats
    Job* later

cdef struct Seat:
    Job* job
    Block block
    void** chunk  # of scratch memory; it starts with the address of the one before it
    char* memory
    size_t size, used

cdef cppclass Board:
    Monitor monitor  # guards all but the atomics
    Job* open_jobs
    int started, asleep, seated
    atomic[int] free_seats
    atomic[double] last_job_ended


cdef Board* board
cdef unsigned long main_thread
cdef double next_signal_check = 0, last_heard = 0  # of that thread
cdef atomic[int] most_threads
cdef vector[double] trace  # the time of each block, and -1 after each job
cdef bint tracing = False


cdef Plan plan(Py_ssize_t size, double cost) noexcept nogil:
    # A millisecond makes 64 blocks. Four times that makes twice as many, each twice as long.
    cdef double work = size * cost, count = work / ALONE + 1
    if work > LONGEST_BLOCK:
        count = max(64 * sqrt(work / LONGEST_BLOCK), work / LONGEST_BLOCK)
    cdef Py_ssize_t step = size // <Py_ssize_t> count + 1
    if work <= ALONE:
        return Plan(size, max(size, 1), 1, 1, work, NULL, 0)
    # Whole vectors, where that costs little.
    return limited(
        Plan(size, step, 0, 0, work, NULL, 0), 1, size, 64 if step > 512 else 16 if step > 96 else 1
    )


cdef Plan limited(Plan plan, Py_ssize_t least, Py_ssize_t most, Py_ssize_t unit) noexcept nogil:
    plan.step = (max(min(plan.step, most), least, 1) + unit - 1) // unit * unit
    plan.count = max((plan.size + plan.step - 1) // plan.step, 1)
    plan.seats = (
        1 if alone or plan.work <= ALONE else min(plan.count, <Py_ssize_t> most_threads.load())
    )
    return plan


cdef Plan one_by_one(Py_ssize_t count, double work) noexcept nogil:
    return limited(Plan(count, 1, 0, 0, work, NULL, 0), 1, 1, 1)


cdef void* scratch(Block* block, size_t size) noexcept nogil:
    cdef Seat* seat = <Seat*> block.owner
    cdef void** chunk
    size = (size | 63) + 1
    if seat.used + size > seat.size:
        chunk = <void**> allocate(2 * seat.size + size + 128)
        chunk[0], seat.chunk = seat.chunk, chunk
        seat.memory, seat.size, seat.used = on_cache_line(chunk + 1), 2 * seat.size + size, 0
    seat.used += size
    return seat.memory + seat.used - size


cdef inline char* on_cache_line(void* memory) noexcept nogil:
    return <char*> ((<size_t> memory + 63) & ~(<size_t> 63))


cdef void release_chunks(void** chunk) noexcept nogil:
    cdef void** earlier
    while chunk:
        earlier = <void**> chunk[0]
        release(chunk)
        chunk = earlier


cdef void stop_at(Job* job, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t seen = job.stop.load()
    while index < seen and not job.stop.compare_exchange_weak(seen, index):
        pass


cdef void check_signals(Job* job) noexcept nogil:
    global last_heard, next_signal_check
    if not job.hears_signals:
        return
    last_heard = microseconds()
    if last_heard > next_signal_check:
        if has_raised_for_a_signal():
            job.hears_signals = False
            job.interrupted.store(True)
            stop_at(job, 0)
        next_signal_check = microseconds() + <double> BETWEEN_SIGNAL_CHECKS


cdef bint keep_going(Block* block) noexcept nogil:
    cdef Job* job = (<Seat*> block.owner).job
    if block.seat == 0:
        check_signals(job)
    return not job.interrupted.load()


cdef void run_blocks(void* address) noexcept nogil:
    # Seats start far apart. Threads that write side by side would fault in the same fresh huge
    # page, and each would clear it. A repeated call also finds its blocks in each one's cache.
    cdef Seat* seat = <Seat*> address
    cdef Job* job = seat.job
    cdef Block* block = &seat.block
    cdef Cursor* cursor
    cdef double started = 0
    cdef int turn
    for turn in range(job.plan.seats):
        cursor = &job.cursors[(block.seat + turn) % job.plan.seats]
        while cursor.next.load() < cursor.stop:
            block.index = cursor.next.fetch_add(1)
            if block.index >= min(cursor.stop, job.stop.load()):
                break
            block.start, seat.used = block.index * job.plan.step, 0
            block.stop = min(block.start + job.plan.step, job.plan.size)
            block.part = job.plan.parts + block.index * job.plan.width
            if tracing:
                started = microseconds()
            if not job.task(job.arguments, block):
                stop_at(job, block.index)
            if tracing:
                trace.push_back(microseconds() - started)
            keep_going(block)


cdef void work(Job* job, int number) noexcept nogil:
    cdef char[FIRST_SCRATCH + 64] memory
    cdef Seat seat
    seat.job, seat.block.seat, seat.block.owner = job, number, &seat
    seat.chunk = NULL
    seat.memory, seat.size = on_cache_line(memory), FIRST_SCRATCH
    if runs_out_of_memory(run_blocks, &seat):
        job.out_of_memory.store(True)
        stop_at(job, 0)
    release_chunks(seat.chunk)


cdef void wake_some(Board* board) noexcept nogil:
    # Each helper that wakes does this too, so that no one thread has to wake them all.
    cdef int _, awake = board.started - board.asleep - board.seated
    for _ in range(min(board.free_seats.load() - awake, board.asleep, 2)):
        board.monitor.notify()


cdef void serve(void* address) noexcept nogil:
    cdef Board* board = <Board*> address
    cdef Job* job
    cdef double deadline
    cdef int seat
    while True:
        deadline = microseconds() + <double> AWAKE_FOR_A_JOB
        while not board.free_seats.load() and microseconds() < deadline:
            give_way()  # to the caller, if both are on one CPU
        board.monitor.lock()
        if not board.open_jobs and microseconds() >= deadline:
            board.asleep += 1
            board.monitor.wait()
            board.asleep -= 1
        job = board.open_jobs
        if job:
            seat, job.taken, board.seated = job.taken, job.taken + 1, board.seated + 1
            job.helpers.fetch_add(1)
            board.free_seats.fetch_sub(1)
            if job.taken == job.plan.seats:
                board.open_jobs = job.later
            wake_some(board)
        board.monitor.unlock()
        if job:
            job.float_mode.restore()
            work(job, seat)
            board.monitor.lock()
            board.seated -= 1
            board.monitor.unlock()
            job.helpers.fetch_sub(1)  # after which the job may be gone


cdef void open_job(Job* job) noexcept nogil:
    cdef bint worth_waking = job.plan.work > BRIEF or (
        microseconds() < board.last_job_ended.load() + <double> AWAKE_FOR_A_JOB
    )
    job.float_mode.save()
    board.monitor.lock()
    job.taken, job.later, board.open_jobs = 1, board.open_jobs, job
    board.free_seats.fetch_add(job.plan.seats - 1)
    if worth_waking:
        # At the system's limit on threads, the work is done with those there are.
        while board.started < job.plan.seats - 1 and start(serve, board):
            board.started += 1
        wake_some(board)
    board.monitor.unlock()


cdef void close_job(Job* job) noexcept nogil:
    # No thread may touch the arrays once the call is over, even after Ctrl-C.
    cdef double deadline = microseconds() + <double> AWAKE_FOR_A_HELPER
    cdef Job** link = &board.open_jobs
    board.monitor.lock()
    while link[0] and link[0] != job:
        link = &link[0].later
    if link[0]:
        link[0] = job.later
        board.free_seats.fetch_sub(job.plan.seats - job.taken)
    board.monitor.unlock()
    while job.helpers.load():
        if microseconds() < deadline:
            give_way()
        else:
            nap()
            check_signals(job)
    board.last_job_ended.store(microseconds())


cdef int share(Task task, const void* arguments, Plan plan) except -1 nogil:
    global next_signal_check
    cdef Job job
    cdef int seat
    job.task, job.arguments, job.plan = task, arguments, plan
    job.stop.store(plan.count)
    job.out_of_memory.store(False)
    job.interrupted.store(False)
    job.helpers.store(0)
    job.hears_signals = plan.work > ALONE and PyThread_get_thread_ident() == main_thread
    # The rounds of one call share their count of the time, however short each is.
    if job.hears_signals and microseconds() > last_heard + <double> AWAKE_FOR_A_HELPER:
        next_signal_check = microseconds() + <double> BETWEEN_SIGNAL_CHECKS
    for seat in range(plan.seats):
        job.cursors[seat].next.store(plan.count * seat // plan.seats)
        job.cursors[seat].stop = plan.count * (seat + 1) // plan.seats
    if plan.seats > 1:
        open_job(&job)
    work(&job, 0)
    if plan.seats > 1:
        close_job(&job)
    if tracing:
        trace.push_back(-1)
    if job.interrupted.load():
        return -1  # with the exception that the signal's handler raised
    if job.out_of_memory.load():
        raise MemoryError
    return job.stop.load() == plan.count


cdef int launch(Task task, const void* job, Plan plan) except -1:
    cdef int complete
    if plan.work <= ALONE:  # beside a busy thread, it takes 5 ms to get the GIL back
        return share(task, job, plan)
    with nogil:
        complete = share(task, job, plan)
    return complete


cdef int add_up(Task task, const void* job, Plan plan, double* totals, Py_ssize_t width) except -1:
    cdef vector[double] parts = vector[double](plan.count * width)
    cdef Py_ssize_t i, k
    plan.parts, plan.width = parts.data(), width
    cdef int complete = launch(task, job, plan)
    for k in range(width):
        totals[k] = parts[k]
    for i in range(1, plan.count):
        for k in range(width):
            totals[k] += parts[i * width + k]
    return complete


def set_threads(threads):
    most_threads.store(min(threads, MOST_SEATS))


def work_alone(bint value):
    """Whether this thread's kernels do without helpers. Returns the setting before."""
    global alone
    before, alone = alone, value
    return before


def works_alone():
    return alone


def block_times(call):
    """The microseconds of each block of `call()` on one thread, with -1 after each job."""
    global tracing
    before, tracing = work_alone(True), True
    trace.clear()
    try:
        call()
    finally:
        tracing = False
        work_alone(before)
    return trace


def start_afresh():
    """At import, and in a forked child, which has none of its parent's threads."""
    global board, main_thread
    board, main_thread = new Board(), threading.main_thread().ident
    board.open_jobs = NULL
    board.started = board.asleep = board.seated = 0
    board.free_seats.store(0)
    board.last_job_ended.store(0)


start_afresh()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=start_afresh)
