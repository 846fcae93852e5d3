"""Train a PyTorch CNN with lcn.torch.Normalization on the digits that come with scikit-learn."""

import argparse

import torch
from cnn import load_digits
from torch import nn

from lcn import METHODS
from lcn.torch import Normalization


def build(method: str) -> nn.Module:
    def stage(in_maps: int, maps: int) -> list[nn.Module]:
        conv = nn.Conv2d(in_maps, maps, 5, padding="same")
        return [conv, nn.ReLU(), Normalization(method), nn.MaxPool2d(2)]

    return nn.Sequential(*stage(1, 16), *stage(16, 32), nn.Flatten(), nn.Linear(32 * 2 * 2, 10))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--method", choices=METHODS, default="lcn")
    parser.add_argument("--device", default="cpu", help="cpu (default), cuda, mps")
    args = parser.parse_args()

    torch.manual_seed(0)
    train_x, test_x, train_y, test_y = (torch.tensor(a, device=args.device) for a in load_digits())
    model = build(args.method).to(args.device)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(1, args.epochs + 1):
        losses = []
        for batch in torch.randperm(len(train_x)).split(64):
            loss = nn.functional.cross_entropy(model(train_x[batch]), train_y[batch].long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}")

    with torch.no_grad():
        print(f"test accuracy: {(model(test_x).argmax(1) == test_y).float().mean():.2%}")


if __name__ == "__main__":
    main()
