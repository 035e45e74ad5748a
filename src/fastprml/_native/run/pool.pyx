"""Sharing blocks among threads without putting any of them to sleep in between.

A sleeping thread takes about 25 µs to wake, and a plain hand-off has up to four such waits: for
the work, for the GIL before and after it, and for the result. Each wait here first spins for a
bounded time. The GIL guards all state; the atomics only tell a spinning thread when to look.

The helpers are plain daemon threads. `concurrent.futures` takes locks in Python to submit a task,
and Ctrl-C at that moment leaves them held.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pystate cimport PyThreadState
from libcpp.atomic cimport atomic

from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from threading import Lock, Thread


cdef extern from "Python.h" nogil:
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState*)

cdef extern from "<chrono>" nogil:
    double now """std::chrono::duration<double, std::micro>(
        std::chrono::steady_clock::now().time_since_epoch()).count"""()

cdef extern from "<thread>" nogil:
    void give_way "std::this_thread::yield"()

cdef enum:  # the longest spins, in microseconds
    FOR_THE_GIL = 12
    FOR_A_HELPER = 100
    FOR_A_JOB = 200


cdef atomic[bint] gil_is_taken  # a hint: only kernels and this module keep it up
cdef atomic[int] free_seats  # in all of the open jobs
cdef list open_jobs = []
cdef object wake_up_calls = SimpleQueue()
cdef object enclosing_job = ContextVar("enclosing_job", default=None)
# Of the helpers: all, those that are awake or on their way, and those in a job.
cdef int started = 0, enlisted = 0, seated = 0
cdef double last_job_ended = 0


cdef PyThreadState* release_gil "fastprml_release_gil"() noexcept:
    cdef PyThreadState* state = PyEval_SaveThread()
    gil_is_taken.store(False)
    return state


cdef void retake_gil "fastprml_retake_gil"(PyThreadState* state) noexcept nogil:
    cdef double deadline
    if gil_is_taken.exchange(True):
        deadline = now() + <double> FOR_THE_GIL
        while (gil_is_taken.load() or gil_is_taken.exchange(True)) and now() < deadline:
            pass
    PyEval_RestoreThread(state)


@cython.final
cdef class Job:
    """The blocks of one call. Each thread that works on them has a seat, and the caller seat 0."""

    cdef object task, new_state, context
    cdef list results
    cdef bytearray claimed
    cdef Py_ssize_t size, step, count
    cdef Py_ssize_t stop  # no block from this one on is started
    cdef int seats, taken
    cdef atomic[int] helpers
    cdef Py_ssize_t failed_block
    cdef object error
    cdef object alarm  # a lock on which the caller sleeps
    cdef bint interrupted
    cdef Job parent  # in a block of which a helper began this one

    cdef int work(self, int seat) except -1:
        # Seats start far apart. Threads that write side by side would fault in the same fresh huge
        # page, and each would clear it. A repeated call also finds its blocks in each one's cache.
        cdef Py_ssize_t turn, block, start, stop, first = self.count * seat // self.seats
        cdef char* claimed = self.claimed
        state = None
        for turn in range(self.count):
            block = (first + turn) % self.count
            if claimed[block] or block >= self.stop:
                continue
            claimed[block] = True
            start, stop = block * self.step, min(self.size, (block + 1) * self.step)
            try:
                if self.new_state is None:
                    self.results[block] = self.task(start, stop)
                else:
                    if state is None:
                        state = self.new_state()
                        self.results.append(state)
                    self.task(state, start, stop)
            except Exception as error:
                self.fail(block, error)
            self.check_interrupts()
        return 0

    cdef int check_interrupts(self) except -1:
        # Only the main thread gets signals.
        if self.parent is not None:
            if self.parent.interrupted:
                raise KeyboardInterrupt
            self.parent.check_interrupts()
        return PyErr_CheckSignals()

    cdef int fail(self, Py_ssize_t block, error) except -1:
        if block < self.failed_block:
            self.failed_block, self.error = block, error
            self.stop = min(self.stop, block)
        return 0

    cdef int interrupt(self, error) except -1:
        self.interrupted = True
        return self.fail(-1, error)

    def assist(self, int seat):
        try:
            enclosing_job.set(self)
            self.work(seat)
        except BaseException as error:
            self.interrupt(error)

    cdef int close(self) except -1:
        # No thread may touch the arrays once the call is over, even after Ctrl-C.
        global last_job_ended
        cdef PyThreadState* state
        cdef double deadline
        if self in open_jobs:
            open_jobs.remove(self)
            offer_seats()
        if self.helpers.load():
            state, deadline = release_gil(), now() + <double> FOR_A_HELPER
            while self.helpers.load() and now() < deadline:
                pass
            retake_gil(state)
        if self.helpers.load():
            alarm = Lock()
            alarm.acquire()
            self.alarm = alarm
        while self.helpers.load():
            gil_is_taken.store(False)
            try:
                self.alarm.acquire()
            except BaseException as error:
                self.interrupt(error)
        last_job_ended = now()
        return 0


cdef int offer_seats() except -1:
    cdef Job job
    cdef int total = 0
    for job in open_jobs:
        total += job.seats - job.taken
    free_seats.store(total)
    return total


cdef bint await_seat() noexcept:
    cdef PyThreadState* state = release_gil()
    cdef double deadline = now() + <double> FOR_A_JOB
    cdef bint found = False
    while not found and now() < deadline:
        found = free_seats.load() > 0 and free_seats.fetch_sub(1) > 0
        if not found:
            give_way()  # to the caller, if both are on one CPU
    retake_gil(state)
    return found


cdef int take_seat() except -1:
    global seated
    cdef Job job = open_jobs[0]
    cdef int seat = job.taken
    job.taken += 1
    job.helpers.fetch_add(1)
    seated += 1
    try:
        if job.taken == job.seats:
            del open_jobs[0]
        offer_seats()
        job.context.copy().run(job.assist, seat)
    finally:
        seated -= 1
        if job.helpers.fetch_sub(1) == 1 and job.alarm is not None:
            job.alarm.release()
    return 0


def serve():
    """A helper's life. It sleeps whenever no job has come for a while."""
    global enlisted
    while True:
        wake_up_calls.get()
        while open_jobs or await_seat() or open_jobs:
            if open_jobs:
                take_seat()
        enlisted -= 1
        gil_is_taken.store(False)


cdef int enlist(int wanted) except -1:
    global enlisted, started
    while started < wanted:
        try:
            Thread(target=serve, name="fastprml", daemon=True).start()
        except RuntimeError:  # at interpreter exit, or at the system's limit
            break
        started += 1
    while enlisted < min(wanted, started):
        wake_up_calls.put(None)
        enlisted += 1
    return 0


def share(task, new_state, Py_ssize_t size, Py_ssize_t step, bint brief, Py_ssize_t threads):
    """`task(start, stop)` for each block of `step`, or `task(state, start, stop)`.

    Returns the results, or else each thread's `new_state()`, or raises the earliest block's error.
    A `brief` job is not worth waking a helper for, unless it is one of a series.
    """
    cdef Job job = Job.__new__(Job)
    job.task, job.new_state, job.size, job.step = task, new_state, size, step
    job.count = job.stop = job.failed_block = (size + step - 1) // step
    job.results = [None] * job.count if new_state is None else []
    job.claimed = bytearray(job.count)
    job.seats, job.taken = min(threads, job.count), 1
    job.parent = enclosing_job.get()
    cdef int wanted
    try:
        if job.seats > 1:
            job.context = copy_context()
            open_jobs.append(job)
            wanted = min(threads - 1, <Py_ssize_t> (seated + offer_seats()))
            if not brief or now() < last_job_ended + <double> FOR_A_JOB:
                enlist(wanted)
        job.work(0)
    except BaseException as error:
        job.interrupt(error)
    job.close()
    if job.error is None:
        return job.results
    try:
        raise job.error
    finally:
        job.error = None


def forget_threads():
    """For a forked child, which has none of its parent's."""
    global started, enlisted, seated, wake_up_calls
    started = enlisted = seated = 0
    wake_up_calls = SimpleQueue()
    del open_jobs[:]
    offer_seats()
