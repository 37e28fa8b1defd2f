"""Capturing training steps in a CUDA graph, and replaying it."""

import gc
from collections.abc import Callable

import torch

from srdata.errors import OptionError, SRDataError
from srdata.training.distributed import is_distributed, under_torchrun


class CudaGraph:
    """Does the same training work again and again, from the second time with a single launch.

    A replay runs no Python. So the work must use the same tensors each time, take every number
    that changes from one of them, and read nothing back from the device.
    """

    def __init__(self, device: torch.device) -> None:
        if under_torchrun() or is_distributed():
            raise OptionError(
                "--cuda-graph cannot share gradients between ranks. Leave it out, or train in one "
                "process, without torchrun."
            )
        if device.type != "cuda":
            raise OptionError(
                f"--cuda-graph needs an NVIDIA GPU, and the device is {device}. Leave it out, or "
                "give --device cuda."
            )
        self._device = device
        self._graph: torch.cuda.CUDAGraph | None = None
        self._replayed: torch.cuda.Event | None = None

    def run(self, work: Callable[[], None], optimizer: torch.optim.Optimizer) -> None:
        """Do ``work``, which steps a fused ``optimizer``, exactly once."""
        with torch.cuda.device(self._device):
            if self._graph is None:
                stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
                _warm_up(work, stream)
                self._graph = _capture(work, optimizer, stream)
            else:
                self._replay(self._graph)

    def _replay(self, graph: torch.cuda.CUDAGraph) -> None:
        """Launch the graph and wait for the previous launch. A long queue overruns --minutes."""
        graph.replay()
        if self._replayed is not None:
            self._replayed.synchronize()
        self._replayed = torch.cuda.current_stream().record_event()


def _warm_up(work: Callable[[], None], stream: torch.cuda.Stream) -> None:
    """Run ``work`` once for real, so that cuDNN sets itself up on the stream of the capture."""
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    torch.cuda.current_stream().wait_stream(stream)


def _capture(
    work: Callable[[], None], optimizer: torch.optim.Optimizer, stream: torch.cuda.Stream
) -> torch.cuda.CUDAGraph:
    """Record ``work`` without doing it."""
    graph, (options,) = torch.cuda.CUDAGraph(), optimizer.param_groups
    gc.collect()  # Collecting an older graph during a capture would spoil it.
    # Adam needs this flag in a capture, and warns of it outside one. It changes no number.
    options["capturable"] = True
    try:
        # In the default mode, a CUDA call on any other thread would end the capture.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            work()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise SRDataError(
            f"The steps cannot be captured in a CUDA graph ({cause}). Train without --cuda-graph."
        ) from error
    finally:
        options["capturable"] = False
    return graph
