"""Import, fork, exit, Ctrl-C, old CPUs and memory caps, each in a process of its own."""

import os
import platform
import shutil
import subprocess
import sys
import textwrap
from importlib import metadata

import pytest

import fastprml as fp
from fastprml._run import builds

pytestmark = pytest.mark.process
linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")

PRELUDE = """
import math, os, signal, sys, threading, time
import numpy as np
import fastprml as fp

def threaded_call_is_right():
    loss = fp.softmax_cross_entropy(np.zeros((4000, 1000), np.float32), np.zeros(4000, int))
    return math.isclose(loss, math.log(1000), rel_tol=1e-5)
"""


def run(code, *, launcher=(), prelude=PRELUDE, **variables):
    """The words that the code prints, or its error."""
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("FASTPRML", "OPENBLAS"))
    }
    done = subprocess.run(
        [*launcher, sys.executable, "-c", prelude + textwrap.dedent(code)],
        env=environment | {"FASTPRML_NUM_THREADS": "3"} | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    return done.stderr if done.returncode else done.stdout.strip()


def test_import_brings_in_only_numpy_and_threadpoolctl():
    code = """
        import sys
        before = set(sys.modules)
        import fastprml
        new = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*sorted(n for n in new - sys.stdlib_module_names if "cython" not in n))
    """
    assert run(code, prelude="") == "fastprml numpy threadpoolctl"


def test_import_loads_none_of_numpys_slow_submodules():
    slow = "{'numpy.random', 'numpy.polynomial', 'numpy.ma'}"
    code = f"""
        import sys, numpy
        before = set(sys.modules)
        import fastprml
        print({slow} & set(sys.modules) - before)
    """
    assert run(code, prelude="") == "set()"


def test_version_is_the_distributions():
    assert fp.__version__ == metadata.version("fastprml")


def test_subnormals_are_not_flushed():
    assert run("x = 2.0**-1022; print(threaded_call_is_right(), x / 4 > 0)") == "True True"


@pytest.mark.parametrize("name", builds.available())
def test_a_build_can_be_forced(name):
    assert f"instruction set: {name} " in run("fp.show_config()", FASTPRML_ISA=name)


def test_an_unknown_build_is_a_clear_error():
    assert "FASTPRML_ISA is 'mmx'" in run("", FASTPRML_ISA="mmx")


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
def test_a_cpu_without_avx_runs_the_baseline_build():
    nehalem = ["qemu-x86_64", "-cpu", "Nehalem"]
    code = """
        fp.show_config()
        slope = fp.fit_polynomial(range(99), range(0, 198, 2), 1).coefficients[1]
        bits = fp.mutual_information(fp.contingency([0, 1], [1, 0]), base=2)
        print(threaded_call_is_right(), round(slope, 12), round(bits, 12))
    """
    printed = run(code, launcher=nehalem)
    assert "instruction set: baseline" in printed
    assert printed.endswith("True 2.0 1.0")
    assert "this CPU cannot run" in run("", launcher=nehalem, FASTPRML_ISA="avx2")


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
@pytest.mark.parametrize("hidden", ["f16c", "bmi2"])
def test_a_cpu_that_hides_an_extension_runs_the_baseline_build(hidden):
    code = "fp.show_config(); print(fp.sigmoid(np.zeros(64, np.float16)).sum())"
    printed = run(code, launcher=["qemu-x86_64", "-cpu", f"Haswell,-{hidden}"])
    assert "instruction set: baseline" in printed
    assert printed.endswith("32.0")


@linux
def test_a_child_forked_while_an_attribute_is_worked_out_can_work_it_out():
    code = """
        from fastprml.probability import _gaussian
        inside, inverse = threading.Event(), _gaussian.inverse_factor
        _gaussian.inverse_factor = lambda factor: (inside.set(), time.sleep(60))
        density = lambda: fp.Gaussian([0, 0], covariance=np.eye(2)).pdf([0, 0])
        threading.Thread(target=density, daemon=True).start()
        inside.wait()
        if not os.fork():
            signal.alarm(20)
            _gaussian.inverse_factor = inverse
            os._exit(math.isclose(density(), 1 / math.tau))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run(code) == "1"


def test_helpers_sleep_between_calls():
    code = """
        threaded_call_is_right()
        time.sleep(1)
        before = time.process_time()
        time.sleep(1)
        print(time.process_time() - before < 0.1)
    """
    assert run(code) == "True"


@linux
def test_a_child_forked_during_a_call_can_make_its_own():
    code = """
        def keep_calling():
            while not done:
                assert threaded_call_is_right()

        done = not threaded_call_is_right()
        caller = threading.Thread(target=keep_calling)
        caller.start()
        codes = set()
        for _ in range(20):
            if not (child := os.fork()):
                signal.alarm(60)
                right = threaded_call_is_right()
                os._exit(0 if right and len(os.listdir("/proc/self/task")) > 1 else 1)
            codes.add(os.waitpid(child, 0)[1])
        done = True
        print(codes)
    """
    assert run(code) == "{0}"


@linux
def test_a_fork_does_not_wait_for_a_large_gaussian():
    code = """
        def density():
            return fp.Gaussian(np.zeros(200), covariance=np.eye(200) + 1).logpdf(np.ones((3, 200)))

        def keep_calling():
            while not done:
                density()

        signal.alarm(60)
        done, wanted, codes = False, density(), set()
        threading.Thread(target=keep_calling).start()
        for _ in range(20):
            time.sleep(0.003)
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(int((density() != wanted).any()))
            codes.add(os.waitpid(child, 0)[1])
        done = True
        print(codes)
    """
    assert run(code) == "{0}"


@pytest.mark.parametrize("before", ["pass", "threaded_call_is_right()"])
def test_a_call_at_interpreter_exit_finishes(before):
    code = f"import atexit; {before}; atexit.register(lambda: print(threaded_call_is_right()))"
    assert run(code) == "True"


def test_busy_daemon_threads_do_not_hold_up_exit():
    code = """
        def keep_calling():
            while threaded_call_is_right():
                pass

        for _ in range(3):
            threading.Thread(target=keep_calling, daemon=True).start()
        time.sleep(0.3)
        print("done")
    """
    assert run(code) == "done"


@linux
def test_no_helper_writes_after_ctrl_c_has_ended_the_call():
    code = """
        from fastprml._run.helpers import map_blocks

        meeting, written = threading.Barrier(2), []

        def task(start, _):
            meeting.wait()
            if start:
                time.sleep(0.2)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.2)
                written.append(start)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            map_blocks(task, 2, 1)
        except KeyboardInterrupt:
            print(written)
    """
    assert run(code) == "[1]"


@linux
def test_calls_work_after_ctrl_c_at_any_moment():
    code = """
        logits, rng = np.zeros((400, 1000)), np.random.default_rng(0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in rng.uniform(1e-5, 3e-4, 1000):
            time.sleep(5e-4)
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(1000):
                    fp.softmax(logits)
            except KeyboardInterrupt:
                pass
        print(threaded_call_is_right())
    """
    assert run(code) == "True"


@linux
@pytest.mark.parametrize(
    "call",
    [
        "fp.logsumexp(np.broadcast_to(np.zeros(10**6), (10**6, 10**6)))",
        "fp.entropy(np.broadcast_to(np.ones(10**6), (10**6, 10**6)))",
        "fp.fit_polynomial(x := np.arange(1e6), np.broadcast_to(x[:, None], (10**6, 10**6)), 3)",
        "fp.sigmoid_cross_entropy(z := np.broadcast_to(0.5, 10**12), z)",
        "fp.histogram(np.broadcast_to(0.5, 10**12), bins=4, range=(0, 1))",
        "fp.variance(np.broadcast_to(np.arange(1e6), (10**6, 10**6)))",
        "fp.expectation(np.broadcast_to(0.5, (2, 10**12)), axis=1)",
        "fp.decide(np.broadcast_to(np.full(10**6, 1e-6), (10**6, 10**6)))",
    ],
)
def test_ctrl_c_ends_a_call_that_would_take_minutes(call):
    code = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(30)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {call}
        except KeyboardInterrupt:
            print("stopped", threaded_call_is_right())
    """
    assert run(code) == "stopped True"


@linux
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("fp.fit_polynomial(np.arange(200), np.arange(200), 101)", "100"),
        ("fp.fit_polynomial(np.arange(200), np.arange(200), 10**12)", "100"),
        ("fp.PolynomialAccumulator(10**9)", "100"),
        ("fp.select_polynomial(np.arange(200), np.arange(200), [1, 10**9])", "100"),
        ("fp.fit_multivariate_polynomial(np.ones((9, 100)), np.ones(9), 3)", "176851"),
        ("fp.histogram([0, 1], bins=2**28 + 1)", "2**28"),
        ("fp.histogram([0, 1], [0, 1], bins=2**15)", "2**28"),
        ("fp.contingency(np.arange(10**5), np.arange(10**5)).counts", "2**28"),
        ("fp.mutual_information_matrix(np.zeros((2, 2**15), np.int8))", "2**28"),
    ],
)
def test_limits_are_refused_under_a_one_gigabyte_cap(call, message):
    code = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        try:
            {call}
        except ValueError as error:
            print("refused:", error)
    """
    printed = run(code, OPENBLAS_NUM_THREADS="1")
    assert printed.startswith("refused:")
    assert message in printed
