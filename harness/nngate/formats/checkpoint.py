"""TensorFlow 1's checkpoints. The .meta file stands for one."""

from pathlib import Path

from nngate.errors import UsageError
from nngate.formats.pb import TensorFlowFormat


class Checkpoint(TensorFlowFormat):
    suffixes = (".meta",)
    may_look_like = ("pb",)
    is_protobuf = True

    def located(self, typed: Path) -> Path | None:
        """Find the .meta file from a checkpoint's folder, prefix or .index file."""
        if not typed.is_dir():
            meta = Path(f"{str(typed).removesuffix('.index')}.meta")
            return meta if meta.exists() else None
        metas = sorted(typed.glob("*.meta"))
        if len(metas) > 1:
            raise UsageError(
                f"{typed}: it holds no saved_model.pb, and {len(metas)} checkpoints: name one file"
            )
        return metas[0] if metas else None


FORMAT = Checkpoint()
