"""A second job, for the tests of locks."""

import multiprocessing
import signal
from contextlib import contextmanager


@contextmanager
def hold_in_subprocess(create_context):
    """Enter ``create_context()`` in a child process, yield its value, and then SIGKILL the child."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def hold_context():
        with create_context() as value:
            sender.send(value)
            signal.pause()

    process = multiprocessing.get_context("fork").Process(target=hold_context)
    process.start()
    sender.close()
    try:
        yield receiver.recv()
    finally:
        process.kill()
        process.join()
