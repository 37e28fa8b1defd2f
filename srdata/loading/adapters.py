"""The parts of a ``DataLoader`` that Lightning and Accelerate look for on a ``PatchLoader``."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torch.utils.data import SequentialSampler

from srdata.base.messages import warn
from srdata.loading.epochs import serving
from srdata.loading.fetching import Fetcher
from srdata.loading.place import Place
from srdata.loading.sampler import Sampler


class EpochSampler(SequentialSampler):
    """Lightning gives the epoch to this. Iterating shows that epoch's order, and moves nothing.

    Lightning's ``overfit_batches`` would try to rebuild the loader around any other class.
    """

    def __init__(self, place: Place, sampler: Callable[[], Sampler]) -> None:
        self._place, self._sampler = place, sampler

    def set_epoch(self, epoch: int) -> None:
        self._place.follow_trainer(epoch)
        sampler = self._sampler()
        under_lightning = "lightning" in sys.modules or "pytorch_lightning" in sys.modules
        if under_lightning and sampler.rank == 0 and not sampler.shares_are_equal:
            warn(
                f"{sampler.world} ranks get unequal shares of the test images, for which "
                "Lightning's self.log(sync_dist=True) gives too high a mean. Give the PatchLoader "
                "distributed=False, or log a torchmetrics.MeanMetric."
            )

    def __len__(self) -> int:
        return self._sampler().samples

    def __iter__(self) -> Iterator[int]:
        epoch, _ = self._place.now()
        for picks in self._sampler().plans(epoch, 0):
            yield from picks.indices.tolist()


@dataclass(frozen=True)
class EpochBatches:
    """A pass of the loader, as lists of indices for a ``DataLoader`` with no workers to read.

    Accelerate's ``skip_first_batches`` builds one. It counts from the start of the epoch, so
    this starts there too, even if a place in the epoch was loaded.
    """

    place: Place
    current: Callable[[], Sampler]
    fetcher: Fetcher

    @property
    def batch_size(self) -> int:
        return self.current().batch_size

    def __len__(self) -> int:
        return len(self.current())

    def __iter__(self) -> Iterator[list[int]]:
        (epoch, _), sampler = self.place.begin(), self.current()
        plans = self.fetcher.reading(sampler.plans(epoch, 0), sampler.shuffle)
        batches = (
            b for plan in plans for b in self.fetcher.announced(plan, epoch, self.batch_size)
        )
        for indices, batch in self.place.counting(batches, epoch, 0):
            with serving(batch):  # Until it is collated.
                yield indices
