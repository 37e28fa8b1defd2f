"""Train SRCNN with a plain PyTorch loop. With no arguments it uses the bundled samples."""

import argparse
import tempfile

import torch
from torch import nn
from torch.utils.data import DataLoader

import srdata


def score(model: nn.Module, images: srdata.H5EvalDataset, scale: int) -> float:
    """Mean PSNR, as `srdata evaluate` prints it. For an RGB network, use protocol="basicsr"."""
    scores = []
    with torch.no_grad():
        for lr, hr in DataLoader(images):
            scores.append(srdata.psnr(model(lr), hr, protocol="srcnn", scale=scale))
    return sum(scores) / len(scores)


class SRCNN(nn.Module):
    """SRCNN 9-1-5. It predicts what bicubic missed, and so beats it within seconds."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 64, 9, padding=4, padding_mode="replicate"),
            nn.ReLU(),
            nn.Conv2d(64, 32, 1),
            nn.ReLU(),
            nn.Conv2d(32, 1, 5, padding=2, padding_mode="replicate"),
        )

    def forward(self, upsampled: torch.Tensor) -> torch.Tensor:
        return upsampled + self.layers(upsampled - 0.5)


def main(scratch: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train-file", help="from `srdata prepare`")
    parser.add_argument("--eval-file", help="from `srdata prepare --eval`")
    parser.add_argument("--scale", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    train_file = args.train_file or srdata.prepare(None, f"{scratch}/a.h5", scale=args.scale).path
    eval_file = (
        args.eval_file or srdata.prepare(None, f"{scratch}/b.h5", scale=args.scale, eval=True).path
    )

    torch.manual_seed(0)
    loader = DataLoader(srdata.H5PatchDataset(train_file), batch_size=16, shuffle=True)
    images = srdata.H5EvalDataset(eval_file)
    model = SRCNN()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    bicubic = score(nn.Identity(), images, args.scale)  # SRCNN's input is the bicubic result.

    for epoch in range(1, args.epochs + 1):
        for lr, hr in loader:
            loss = nn.functional.mse_loss(model(lr), hr)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        psnr = score(model, images, args.scale)
        print(f"epoch {epoch}: PSNR {psnr:.2f} dB, bicubic {bicubic:.2f} dB")


# Keep this guard. On Windows and macOS, each DataLoader worker starts by running this file again.
if __name__ == "__main__":
    # After an error the files are still open, and Windows does not remove an open file.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        main(folder)
