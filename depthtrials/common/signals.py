import signal
from typing import NoReturn


def interrupt_on_signals() -> None:
    """Makes SIGTERM act as Ctrl-C does, so that a scheduler's stop gives the running slot back."""

    def interrupt(*_: object) -> NoReturn:
        # A worker that got the terminal's Ctrl-C also gets its supervisor's SIGTERM.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
