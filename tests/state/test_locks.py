import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from fleetui.model.session import SessionRef
from fleetui.state.locks import is_locked, lock_session, sweep_locks

REF = SessionRef("claude", "../one")


def test_one_of_many_racers_gets_the_lock(context):
    with ThreadPoolExecutor(20) as pool:
        locks = list(pool.map(lambda _: lock_session(context, REF), range(20)))
    (winner,) = filter(None, locks)
    sweep_locks(context)
    assert is_locked(context, REF) and not is_locked(context, SessionRef("codex", REF.id))
    winner.release()
    assert not is_locked(context, REF)


def test_asking_never_fails_a_start(context):
    done = Event()

    def ask():
        while not done.is_set():
            is_locked(context, REF)

    with ThreadPoolExecutor() as pool:
        pool.submit(ask)
        try:
            for _ in range(500):
                lock_session(context, REF).release()
        finally:
            done.set()


def test_a_child_does_not_inherit_it(context):
    wait = [sys.executable, "-c", "import sys; print(flush=True); sys.stdin.read()"]
    with lock_session(context, REF):
        child = subprocess.Popen(
            wait, stdin=subprocess.PIPE, stdout=subprocess.PIPE, close_fds=False
        )
    with child:
        child.stdout.readline()  # Popen can return before the kernel has closed the parent's files.
        assert not is_locked(context, REF)


def test_a_lock_about_to_be_released_is_waited_for(context):
    leaving = lock_session(context, REF)
    leaving.announce_release()
    assert not is_locked(context, REF)
    with ThreadPoolExecutor() as pool:
        taking = pool.submit(lock_session, context, REF)
        leaving.release()
        with taking.result():
            assert is_locked(context, REF)
