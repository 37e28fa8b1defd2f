"""``train``, and the state of its run."""
