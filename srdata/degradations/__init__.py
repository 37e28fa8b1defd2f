"""Blur, noise and JPEG artefacts, and the random draws that decide them."""
