"""Blur, resizing, noise and JPEG artefacts: chains of them, their draws, and running them."""
