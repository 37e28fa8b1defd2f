"""Three small super-resolution networks, and loading their weights or those of others."""

from srdata.models.networks import ESPCN, FSRCNN, SRCNN
from srdata.models.recognition import load

__all__ = ["ESPCN", "FSRCNN", "SRCNN", "load"]
