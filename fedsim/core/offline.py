"""Switches that stop Flower and Ray from contacting other hosts. Both read them when first imported."""

import os


def silence_flower() -> None:
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
    os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"


def silence_ray(loopback_only: bool) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if loopback_only:
        # Despite its name this works on Linux: Ray then binds 127.0.0.1, not the address that routes outside.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
