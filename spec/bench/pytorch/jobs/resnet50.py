"""Trains ResNet-50 on batches of 128 images."""

import torch
import torchvision

from .stepping import Training


class Job(Training):
    def create(self):
        model = torchvision.models.resnet50().to(memory_format=torch.channels_last)
        return model, torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)

    def loss(self):
        source = {"device": "cuda", "generator": self.random}
        images = torch.randn(128, 224, 224, 3, **source).permute(0, 3, 1, 2)
        labels = torch.randint(1000, (128,), **source)
        return torch.nn.functional.cross_entropy(self.forward(images), labels)
