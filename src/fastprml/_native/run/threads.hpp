// The parts of C++'s threads that Cython cannot spell.
#pragma once
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <new>
#include <thread>

namespace threads {
struct Monitor : std::mutex {
    std::condition_variable_any woken;
    void wait() { woken.wait(*this); }
    void notify() { woken.notify_one(); }
};

struct FloatMode {
    std::fenv_t mode;
    void save() { std::fegetenv(&mode); }
    void restore() { std::fesetenv(&mode); }
};

static thread_local bool alone = false;

inline double microseconds() {
    auto time = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double, std::micro>(time).count();
}
inline void give_way() { std::this_thread::yield(); }
inline void nap() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

inline bool start(void (*function)(void*), void* argument) try {
    std::thread(function, argument).detach();
    return true;
} catch (const std::exception&) {
    return false;
}

inline bool runs_out_of_memory(void (*function)(void*), void* argument) try {
    function(argument);
    return false;
} catch (const std::bad_alloc&) {
    return true;
}

// The exception stays set for the calling thread.
inline bool has_raised_for_a_signal() {
    PyGILState_STATE state = PyGILState_Ensure();
    bool raised = PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    return raised;
}
}  // namespace threads
