"""Three small super-resolution networks, and loading their weights or those of others.

Examples:
    >>> from srdata import models
    >>> sum(weights.numel() for weights in models.SRCNN().parameters())
    57281
"""

from srdata.models.detect import load
from srdata.models.networks import ESPCN, FSRCNN, SRCNN

__all__ = ["ESPCN", "FSRCNN", "SRCNN", "load"]
