"""What OpenVINO's devices take, and which of them did the work."""

from __future__ import annotations

import re
from typing import Any, Mapping

from nngate.worker.adapter import Findings, Unavailable, Unsupported

HINT, _THREADS = "INFERENCE_PRECISION_HINT", "INFERENCE_NUM_THREADS"
_VIRTUAL = ("AUTO", "HETERO", "MULTI", "BATCH")  # They hand the work to other devices.


class Devices:
    """The option `device`, such as GPU.1 or HETERO:NPU,CPU."""

    def __init__(self, core: Any, options: Mapping[str, Any], precision: str) -> None:
        self._core, self._options, self._precision = core, options, precision
        self.name: str = options["device"]
        self.mode = self.name.partition(":")[0] if self.name.startswith(_VIRTUAL) else ""
        listed = re.sub(r"\(\d+\)", "", self.name.rpartition(":")[2]).split(",")
        self._left_out = {each[1:] for each in listed if each.startswith("-")}
        self._listed = [each for each in listed if each not in _VIRTUAL and each[:1] != "-"]

    @property
    def members(self) -> list[str]:
        """The real devices that may get the work."""
        return self._listed or [d for d in self._core.available_devices if d not in self._left_out]

    @property
    def needs_static_shapes(self) -> bool:
        return any(each.startswith("NPU") for each in self._listed)

    def full_names(self) -> str:
        """Raises Unavailable if a device is missing, or cannot compute in the precision."""
        try:
            names = [self._core.get_property(each, "FULL_DEVICE_NAME") for each in self.members]
        except RuntimeError as error:
            found = ", ".join(self._core.available_devices)
            raise Unavailable(f"there is no device {self.name}, only {found}") from error
        if self._precision == "fp32" and self.needs_static_shapes:
            raise Unavailable("the NPU computes in f16 or i8, and has no fp32: see --precision")
        if self.mode:  # Its compiled model does not tell the precision, so the settings are read.
            self._want_fp32(re.findall(rf"{HINT}\W+(\w+)", str(self._options["config"])))
        return ", ".join(names)

    def config(self) -> dict[str, Any]:
        """The settings for `compile_model`."""
        # Without the hint, OpenVINO silently computes in bf16 on every CPU that supports it. Few
        # CPUs compute in f16, so on all CPUs fp16 applies only to the weights.
        has_accelerator = set(self.members) != {"CPU"}
        half = self._precision != "fp32" and has_accelerator
        config: dict[str, Any] = {HINT: "f16" if half else "f32"}
        # AUTO would start on the CPU, and go back there after a failure. With both ways shut, it
        # takes the CPU off its list.
        if self.mode == "AUTO" and has_accelerator:
            config.update(ENABLE_STARTUP_FALLBACK="NO", ENABLE_RUNTIME_FALLBACK="NO")
        if self._options["threads"] and self._takes_threads():
            config[_THREADS] = self._options["threads"]
        return {**config, **self._options["config"]}

    def check_precision(self, compiled: Any) -> None:
        if HINT in compiled.get_property("SUPPORTED_PROPERTIES"):
            self._want_fp32([compiled.get_property(HINT).get_type_name()])

    def _want_fp32(self, used: list[str]) -> None:
        reduced = {each.lower() for each in used} & {"bf16", "f16"}
        for kind in reduced if self._precision == "fp32" else ():
            raise Unavailable(f"the device is set to compute in {kind}, not fp32")

    def used_by(self, compiled: Any) -> list[str]:
        """Raises Unsupported if a virtual device had a choice, and chose only the CPU."""
        if not self.mode:
            return [self.name]
        told = compiled.get_property("EXECUTION_DEVICES")
        used = [name.strip("()") for name in ([told] if isinstance(told, str) else told)]
        if set(used) == {"CPU"} != set(self.members):
            raise Unsupported(f"{self.name} ran all of it on the CPU", "all")
        return used

    def findings(self, used: list[str]) -> Findings:
        drivers = [
            str(self._core.get_property(device, name))
            for device in used
            if device != "CPU"
            for name in self._core.get_property(device, "SUPPORTED_PROPERTIES")
            if name.endswith("DRIVER_VERSION")
        ]
        unused = self._options["threads"] and not self._takes_threads()
        return Findings(
            device=",".join(used),
            loaded={"driver": ", ".join(drivers)} if drivers else None,
            notes=[f"{self.name} has no setting for the number of threads"] if unused else None,
        )

    def _takes_threads(self) -> bool:
        """A device raises an error for a key that it does not know."""
        lists = (self._core.get_property(each, "SUPPORTED_PROPERTIES") for each in self.members)
        return all(_THREADS in names for names in lists)
