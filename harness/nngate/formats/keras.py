"""Keras models."""

from nngate.formats.pb import TensorFlowFormat


class Keras(TensorFlowFormat):
    suffixes = (".h5", ".hdf5", ".keras")
    description = "an HDF5 file, as Keras saves: name it .h5"
    marks = ((0, b"\x89HDF\r\n"),)
    may_look_like = ("zip",)


FORMAT = Keras()
