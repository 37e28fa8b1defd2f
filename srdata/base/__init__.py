"""What every layer uses: option checks, messages, extras, atomic writes and threads."""
