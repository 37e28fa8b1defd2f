"""Set up .venv with the development tools, then run pytest with these arguments."""

import os
import sys

# This file avoids newer syntax, so that an old Python reaches this message.
if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("srdata needs Python 3.10 or later, and this is " + sys.version.split()[0] + ".")

import environment

if __name__ == "__main__":
    environment.install("dev")
    os.chdir(environment.ROOT)
    environment.start("pytest", sys.argv[1:])
