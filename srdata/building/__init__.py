"""Writing files of pairs: ``prepare`` and its steps, ``merge`` and ``export``."""
