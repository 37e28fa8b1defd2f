"""Set up .venv, then run srdata with these arguments."""

import sys

# Any Python can read this file, so that an old one gets as far as saying so.
if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("srdata needs Python 3.10 or later, and this is " + sys.version.split()[0] + ".")

import environment

if __name__ == "__main__":
    environment.install("fast,formats,audit")
    environment.start("srdata", sys.argv[1:])
