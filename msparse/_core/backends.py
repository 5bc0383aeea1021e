"""The kernels that serve each device."""

from typing import Any

from msparse import kernels_cpu
from msparse._arrays import Array
from msparse._devices import CPU, Device, DeviceLike


def resolve(device: DeviceLike | None) -> Device:
    """The usable device that an argument names."""
    if device is None or Device(device) == CPU:
        return CPU
    raise RuntimeError(f"cannot use device {str(device)!r}: msparse has no CUDA back end")


def device_of(array: Array) -> Device:
    return CPU


def kernels_for(device: Device) -> Any:
    return kernels_cpu


def kernels_of(array: Array) -> Any:
    return kernels_cpu


def to_host(array: Array) -> Array:
    return kernels_of(array).to_host(array)


def transfer(array: Array, device: Device) -> Array:
    """`array` if it is on `device`, or else a copy there."""
    return array if device_of(array) == device else kernels_for(device).from_host(to_host(array))


def require_device(array: Array, device: Device, what: str) -> None:
    if (found := device_of(array)) is not device and found != device:
        raise ValueError(
            f"{what} is on {found}, but the operation runs on {device}: move it with .to()"
        )
