"""Wait a limited time for a call that cannot be interrupted, such as one into a driver."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def at_most(seconds: float, work: Callable[[], T]) -> T:
    """The work's result or exception, or else TimeoutError, with the work left running."""
    import threading

    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    # An executor's threads would be waited for when the process exits.
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if errors:
        raise errors[0]
    if not results:
        raise TimeoutError
    return results[0]
