"""Choosing the address at which the scheduler listens for batch jobs."""

import contextlib
import ipaddress
import logging
import socket
from typing import Any

import psutil

from distfrag._runtime.clusters.spec import ClusterSpec
from distfrag._runtime.errors import InputError

_log = logging.getLogger("distfrag")


def _interfaces() -> list[str]:
    listed = psutil.net_if_addrs().items()
    return [name for name, addresses in listed if any(each.family == socket.AF_INET for each in addresses)]


def _refusal(fault: str) -> InputError:
    return InputError(
        f"{fault}; in the cluster file, set `scheduler-options: {{interface: NAME}}` "
        f"to the one of {', '.join(_interfaces())} that the nodes can reach"
    )


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _address_facing(nodes: list[str]) -> str | None:
    """Return this machine's address on the route to the nodes, or None if it is the only node."""
    for node in nodes:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((node, 1))  # This only looks up the route. Nothing is sent.
            own = str(probe.getsockname()[0])
            if own != probe.getpeername()[0] and not _is_loopback(own):
                return own
    return None


def _reachable_address(name: str, spec: ClusterSpec) -> str:
    try:
        address = socket.gethostbyname(name)
    except (OSError, UnicodeError):
        raise _refusal(f"the name {name} has no address for the scheduler") from None
    if not _is_loopback(address):
        return address
    # Debian gives a host's own name the address 127.0.1.1.
    fault = f"the name {name} stands for {address}, which no other machine can reach"
    with contextlib.suppress(OSError):
        if nodes := spec.system.node_addresses(spec.job_script()):
            if facing := _address_facing(nodes):
                _log.info("%s; the scheduler listens at %s, on the route to the nodes", fault, facing)
            return facing or address
    raise _refusal(fault)


def _is_meant_as_written(host: str) -> bool:
    """Say whether a host is an address, a URL or `localhost`, and not a name that may mislead."""
    return host == "localhost" or ":" in host or host.replace(".", "").isdigit()


def listening_place(spec: ClusterSpec) -> dict[str, Any]:
    """Return the scheduler's host or interface. Left alone, Dask listens on all and probes the internet."""
    host = spec.scheduler_options.get("host")
    interface = spec.scheduler_options.get("interface", None if host else spec.job_options.get("interface"))
    if interface is not None:
        if interface not in _interfaces():
            raise _refusal(f"this machine has no interface {interface} for the scheduler")
        return {"interface": interface}
    if host and _is_meant_as_written(host):
        return {"host": host}
    return {"host": _reachable_address(host or socket.gethostname(), spec)}
