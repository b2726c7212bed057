"""Fits a classifier with Lightning, whose DeviceStatsMonitor logs the allocator's statistics."""

import csv
from pathlib import Path

import lightning
import repeatable
import torch
from lightning.pytorch import callbacks, loggers
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(14400, 10)
        )

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-4)


def main():
    data = torch.utils.data.TensorDataset(torch.randn(256, 3, 32, 32), torch.randint(10, (256,)))
    model, logger = Classifier(), loggers.CSVLogger("logs")
    trainer = lightning.Trainer(
        accelerator="cuda",
        devices=1,
        precision="16-mixed",
        max_epochs=3,
        logger=logger,
        log_every_n_steps=1,
        callbacks=callbacks.DeviceStatsMonitor(),
        plugins=LightningEnvironment(),
    )
    trainer.fit(model, torch.utils.data.DataLoader(data, batch_size=32, shuffle=True))
    with Path(logger.log_dir, "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))

    def column(name):
        return [float(row[name]) for row in rows if row[name]]

    requested = column("DeviceStatsMonitor.on_train_batch_end/requested_bytes.all.current")
    assert min(requested) > sum(parameter.nbytes for parameter in model.parameters())
    return column("loss"), sorted(rows[0]), repeatable.digest(model.parameters())


if __name__ == "__main__":
    repeatable.run(main)
