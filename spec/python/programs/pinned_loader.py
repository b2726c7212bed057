"""Trains on pinned batches from forked workers, which a side stream copies one step ahead."""

import repeatable
import torch
from torch import nn


def prefetched(loader):
    side, ahead = torch.cuda.Stream(), None
    for batch in loader:
        assert all(tensor.is_pinned() for tensor in batch)
        with torch.cuda.stream(side):
            copies = [tensor.cuda(non_blocking=True) for tensor in batch]
        if ahead:
            yield ahead
        torch.cuda.current_stream().wait_stream(side)
        for tensor in copies:
            tensor.record_stream(torch.cuda.current_stream())
        ahead = copies
    yield ahead


def main():
    model = nn.Sequential(
        nn.Conv2d(3, 32, 4, stride=4), nn.ReLU(), nn.Flatten(), nn.Linear(8192, 10)
    ).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    data = torch.utils.data.TensorDataset(torch.randn(500, 3, 64, 64), torch.randint(10, (500,)))
    loader = torch.utils.data.DataLoader(data, 48, shuffle=True, num_workers=2, pin_memory=True)
    losses = []
    for _ in range(4):  # each epoch forks anew, with the last one's tensors alive
        for images, labels in prefetched(loader):
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
    assert losses[-1] < losses[0]
    return torch.stack(losses).tolist(), repeatable.digest(model.parameters())


if __name__ == "__main__":
    repeatable.run(main)
