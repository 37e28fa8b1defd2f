"""Train a small network like LIIF at scales from 1 to 4, and score it at others too."""

import argparse

import torch
from torch import nn
from torch.nn.functional import grid_sample, l1_loss

import srdata


class Implicit(nn.Module):
    """Gives the colour at any place, from the nearest input pixel's features and the way to it."""

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs in (3, width, width):
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()]
        self.encoder = nn.Sequential(*layers)
        hidden = [nn.Linear(width + 2, 96), nn.ReLU(), nn.Linear(96, 96), nn.ReLU()]
        self.decoder = nn.Sequential(*hidden, nn.Linear(96, 3))

    def forward(self, inp: torch.Tensor, coord: torch.Tensor, cell: torch.Tensor) -> torch.Tensor:
        def at_coords(planes: torch.Tensor, mode: str) -> torch.Tensor:
            places = coord.flip(-1)[:, None]  # grid_sample takes (x, y).
            return grid_sample(planes, places, mode, "border", align_corners=False)[:, :, 0].mT

        in_pixels = (coord + 1) / 2 * coord.new_tensor(inp.shape[2:])
        way = 2 * (in_pixels - in_pixels.floor()) - 1
        features = at_coords(self.encoder(inp - 0.5), "nearest")
        return at_coords(inp, "bicubic") + 0.1 * self.decoder(torch.cat([features, way], dim=-1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images-dir", help="by default, the bundled photographs")
    parser.add_argument("--test-dir", help="by default, the bundled photographs for testing")
    parser.add_argument("--steps", type=int, default=4000)
    args = parser.parse_args()

    torch.manual_seed(0)
    pairs = srdata.prepare(args.images_dir, preset="edsr", scale=4, patch_size=16, stride=16)
    dataset = srdata.H5PatchDataset(pairs.path, scale_range=(1, 4), flips=True)
    network = Implicit()
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.003, total_steps=args.steps)
    for batch in srdata.PatchLoader(dataset, 16, shuffle=True, num_samples=16 * args.steps):
        loss = l1_loss(network(batch["inp"], batch["coord"], batch["cell"]), batch["gt"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    print(srdata.evaluate(args.test_dir, network, scale=[1.5, 3, 6]).to_text())
