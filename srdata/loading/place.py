"""Where a loader is: its epoch, and how many batches of it have been served."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from srdata.base.messages import few, warn
from srdata.base.validation import whole_number
from srdata.loading.epochs import Choice, Epochs

T = TypeVar("T")

# A trainer may go through a short loader several times in one of its epochs. Those passes must not
# be the ones that its next epochs will ask for.
_EXTRA_PASS = 1 << 32


class Place:
    """The one owner of a loader's epoch.

    The latest ``set_epoch``, on the loader or on any of its ``datasets``, chooses the next pass.
    With none since the last pass, it is the epoch after that one.
    """

    def __init__(self, datasets: Sequence[Epochs]) -> None:
        self._datasets = datasets
        self._seen: list[Choice | None] = [None] * len(datasets)
        self._epoch = self._served = 0
        self._begun = self._told = self._loaded = False
        self._step = 1

    def now(self) -> tuple[int, int]:
        if not self._begun:
            self._follow_datasets()
        return self._epoch, self._served

    def choose(self, epoch: int) -> None:
        """A loaded place in that same epoch is kept."""
        epoch = whole_number("epoch", epoch, 0)
        if not (self._loaded and epoch in (self._epoch, self._epoch % _EXTRA_PASS)):
            self._epoch, self._served, self._loaded = epoch, 0, False
        self._begun, self._told = False, True
        self._seen = [dataset.choice for dataset in self._datasets]

    def follow_trainer(self, epoch: int) -> None:
        """Choose ``epoch`` for a trainer that will go on to choose each of the others."""
        self._step = _EXTRA_PASS
        self.choose(epoch)

    def load(self, epoch: int, served: int) -> None:
        self._epoch, self._served, self._loaded = epoch, served, True
        self.choose(epoch)

    def begin(self) -> tuple[int, int]:
        """Return the epoch and the first batch of a pass that starts now."""
        self._follow_datasets()
        if self._begun:  # The last pass was not read to its end, as under Lightning.
            self._epoch, self._served = self._epoch + self._step, 0
        elif self._epoch == 0 and not self._told:
            self._notice_new_loaders()
        self._begun, self._loaded = True, False
        return self._epoch, self._served

    def counting(self, batches: Iterator[T], epoch: int, served: int) -> Iterator[T]:
        """Yield the ``batches`` of a pass that has begun, and move on with each."""
        for count, batch in enumerate(batches, served + 1):
            if self._epoch == epoch:
                self._served = count
            yield batch
        if self._epoch == epoch:
            self._epoch, self._served, self._begun = epoch + self._step, 0, False

    def _follow_datasets(self) -> None:
        choices = zip((dataset.choice for dataset in self._datasets), self._seen, strict=True)
        epochs = sorted({now.epoch for now, before in choices if now and now is not before})
        if len(epochs) > 1:
            warn(
                f"The datasets of one PatchLoader were set to epochs {few(epochs)}. It serves one "
                f"epoch at a time, and takes {epochs[-1]}. Call set_epoch on the loader instead."
            )
        if epochs:
            self.choose(epochs[-1])

    def _notice_new_loaders(self) -> None:
        random = [dataset for dataset in self._datasets if dataset.random]
        for dataset in random:
            dataset.loaders_from_zero += 1
        if any(dataset.loaders_from_zero == 3 for dataset in random):
            warn(
                "Each new PatchLoader starts at epoch 0, with the same crops as the last. "
                "Keep one loader for all epochs, or call set_epoch."
            )
