"""The host's side of the toy framework."""

from nngate.frameworks.base import Framework


class Toy(Framework):
    def write(self, factor, folder):
        return self.ask("write", factor=factor, folder=str(folder))


FRAMEWORK = Toy
