"""The base class of formats."""

from pathlib import Path
from typing import Any

from nngate.files import check_readable

COMPILED = "compiled"  # The reader of an artifact that no framework reads.
ModelInfo = dict[str, Any]  # A model's path, format, inputs, outputs, ops and types.


class Format:
    """A kind of model file. Its name is that of its module."""

    suffixes: tuple[str, ...] = ()  # In lower case.
    side_files: tuple[str, ...] = ()  # Their names are the model's, with these for its suffix.
    reader = COMPILED  # The framework that opens it.
    made_by = ""  # The framework that writes it, where that is not its reader.
    default_toolchain: str  # Used if neither the request nor the project names one.
    description = ""  # Completes "despite its name, it is ...".
    marks: tuple[tuple[int, bytes], ...] = ()  # Its magic numbers, each after its offset.
    may_look_like: tuple[str, ...] = ()  # Other formats, or kinds of file that `sniff` knows.
    is_opaque = False  # Whether its content is unknown, so that it may look like anything.
    is_protobuf = False  # One such message holds less than 2 GiB.
    channels_last = False  # Whether pictures are usually NHWC.
    ordered = True  # Whether its inputs and outputs have an order, or only names.
    computed_as = ""  # The format in which exact runs and controls of it are computed, if any.
    default_opset: int | None = None  # None if it has no opsets.
    has_test_data = False  # Whether its data may be in ONNX's test_data_set folders.
    keeps_file_name = False  # Whether its other files are found by its name.
    path_is_a_glob = False  # Whether its reader takes a path for a pattern.
    can_be_cut = True  # Whether its reader can take it apart, if that can any format.
    is_frozen = False  # Whether the file should hold constants, and no variables.
    reports_training = False  # Whether its outline lists the nodes that are left from training.
    runs_code = False  # Whether loading any such file can run code, so that it needs --trust.
    stateful_ops: frozenset[str] = frozenset()  # Operators that keep state in this format only.

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    @property
    def kind(self) -> str:
        """The format's name in calls to its reader's worker, and in `inspect`."""
        return self.name

    @property
    def is_compiled(self) -> bool:
        """Whether it is a toolchain's artifact, which no framework reads."""
        return self.reader == COMPILED

    @property
    def exports(self) -> tuple[str, ...]:
        """The formats in which a toolchain can be given such a file, the most faithful first."""
        return (self.name,)

    @property
    def framework(self) -> str:
        """The framework whose matrix rows and baseline entries apply to such a file."""
        return self.made_by or self.reader

    def is_model(self, path: Path) -> bool:
        """Whether a path in fixtures/ is a model of this format, judged by file names only."""
        return not path.is_dir() and path.suffix.lower() in self.suffixes

    def located(self, typed: Path) -> Path | None:
        """The model's own path, if `typed` is another way to name it, such as its folder."""
        return None

    def recognises(self, head: bytes) -> bool:
        """Whether a file with these first bytes, and no magic number, is of this format."""
        return False

    def check(self, path: Path) -> None:
        """Raise UsageError if the file is of another kind, which its first bytes do not show."""

    def describe(self, path: Path) -> ModelInfo:
        """The known facts of a compiled model. Missing inputs and outputs come from the data."""
        sides = self.side_files_of(path)
        for file in sides:
            check_readable(file)
        return {"types": [], "sidecars": [file.name for file in sides]}

    def side_files_of(self, path: Path) -> list[Path]:
        return [path.with_name(path.stem + ending) for ending in self.side_files]

    def outline(self, path: Path) -> ModelInfo:
        """The outline of a compiled model for `inspect`, with the `counts` of its operators."""
        return {
            "counts": {},
            "producer": "",
            "unread": "only its vendor's tools can read inside it",
        }
