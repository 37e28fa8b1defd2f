"""Three small super-resolution networks, and loading their weights."""

from srdata.models.checkpoint import load
from srdata.models.networks import ESPCN, FSRCNN, SRCNN

__all__ = ["ESPCN", "FSRCNN", "SRCNN", "load"]
