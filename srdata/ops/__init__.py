"""One operation to a module. They return results, never print, and never import torch."""
