"""What every layer uses: option checks, wording, extras, staged writes and threads."""
