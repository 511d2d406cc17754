"""A toy format: JSON that holds the factor of y = factor * x."""

from nngate.formats.base import Format


class Toy(Format):
    suffixes = (".toy",)
    reader = "toy"
    default_toolchain = "toyrun"


FORMAT = Toy()
