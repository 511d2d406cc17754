"""Writes the PyTorch files of the tests into the working folder. It runs in torch's environment."""

import dataclasses

import torch
from torch import nn

torch.manual_seed(0)


@dataclasses.dataclass
class Results:
    hidden: torch.Tensor
    pooled: torch.Tensor


class Text(nn.Module):
    """Seeded integers of 1 to 9 would be outside the second table."""

    def __init__(self):
        super().__init__()
        self.words, self.kinds = nn.Embedding(50, 8), nn.Embedding(2, 8)

    def forward(self, a, b, *, c):
        x = self.words(a) + self.kinds(b)
        scores = x @ x.transpose(1, 2) + (1.0 - c[:, None].float()) * -1e4
        hidden = scores.softmax(-1) @ x
        return Results(hidden, hidden.mean(1))


class Angle(nn.Module):
    """The exporters give -pi for a zero over a negative number."""

    def forward(self, x):
        return torch.atan2(x.relu(), -1 - x.abs())


class Distances(nn.Module):
    def forward(self, x):
        return torch.pdist(x)


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


def save(name, module, *inputs, **how):
    torch.export.save(torch.export.export(module.eval(), inputs, **how), f"{name}.pt2")


net = nn.Sequential(
    nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 5)
)
picture = torch.randn(1, 3, 8, 8)
save("net", net, picture)
torch.jit.trace(net, picture).save("traced.pt")
torch.jit.script(net).save("scripted.pt")
torch.save(net.state_dict(), "weights.pt")
for name, module in (("angle", Angle()), ("distances", Distances()), ("noisy", Noisy())):
    save(name, module, torch.randn(4, 6))

if hasattr(torch.export.Dim, "AUTO"):
    torch.export.register_dataclass(Results, serialized_type_name="elsewhere.Results")
    a, b, c = (torch.ones(2, 5, dtype=torch.int64) for _ in range(3))
    length = {1: torch.export.Dim("length", min=2, max=12)}
    save("text", Text(), a, b, kwargs={"c": c}, dynamic_shapes=dict.fromkeys("abc", length))
