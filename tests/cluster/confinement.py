"""Runs a script in a network namespace of its own, with nothing but loopback. Tests start Ray nowhere else."""

import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

NAMESPACE = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
TRACE = [
    "strace",
    "-f",
    "--seccomp-bpf",
    "-qq",
    "-e",
    "trace=connect,sendto,sendmmsg",
    "-e",
    "signal=none",
    "-s0",
]
TESTS = Path(__file__).parents[1]


def run_confined(script, folder, traced=False, seconds=480):
    """Skips where there can be no namespace. With `traced`, every `connect` and `sendto` is in `folder/trace`."""
    for tool in ("unshare", "ip", "ss", "strace"):
        if not shutil.which(tool):
            pytest.skip(f"Ray is tested only inside a network namespace, and that needs `{tool}`")
    prefix = [*NAMESPACE, *([*TRACE, "-o", str(folder / "trace")] if traced else [])]
    if (probe := subprocess.run([*prefix, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"Ray is tested only inside a network namespace, and none can be made: {probe.stderr.strip()}")
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("two workers need two CPUs")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, (folder / "output").open("w") as output:
        imports = f"{TESTS.parent}{os.pathsep}{TESTS}"  # this checkout, even if another is installed
        variables = {"TMPDIR": scratch, "HOME": str(folder), "PYTHONPATH": imports}
        process = subprocess.Popen(
            [*prefix, sys.executable, Path(__file__).with_name(script), folder],
            env=os.environ | variables | {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.3"},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = process.wait(seconds)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert status == 0, (folder / "output").read_text()[-6000:]


def require_confinement():
    """The first call of each script, so that none can be run outside by mistake."""
    links = subprocess.run(["ip", "-o", "link", "show", "up"], capture_output=True, text=True, check=True).stdout
    assert [line.split(":")[1].strip() for line in links.splitlines()] == ["lo"], "only inside a network namespace"


def listening():
    """The address of every TCP and UDP socket in the namespace that accepts traffic."""
    lines = subprocess.run(["ss", "-Hlntu"], capture_output=True, text=True, check=True).stdout.splitlines()
    return [line.split()[4].rpartition(":")[0] for line in lines]


def destinations(trace):
    """Each (address, port) in strace's output."""
    found = re.findall(r'sin6?_port=htons\((\d+)\)[^}]*?"([^"]+)"', trace)
    return {(address, int(port)) for port, address in found}


def is_loopback(text):
    address = ipaddress.ip_address(text.replace("*", "::").strip("[]"))
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
