"""The published sets of images: what they are, where they are kept, and fetching them."""
