"""Worker processes on Windows and macOS, which begin by running the main script again."""

import inspect

GUARD = 'put the script\'s work under `if __name__ == "__main__":`'


def if_run_again() -> str:
    """Return a sentence for an error's end, if a new worker is running the script's top level."""
    frame = inspect.currentframe()
    while frame:
        if (frame.f_code.co_name, frame.f_globals.get("__name__")) == ("<module>", "__mp_main__"):
            return f" This is a worker process, which runs your script again as it starts: {GUARD}."
        frame = frame.f_back
    return ""
