"""Which addresses only this machine can reach."""

import ipaddress


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host
