"""Every speed benchmark, or those named: `python -m benchmarks [NAME...]`. Each prints Markdown tables."""

import platform
import subprocess
import sys

import torch

from benchmarks.peers.training import CORES, ON_A_GPU

NAMES = ("steps", "race", "long_run", "study", "ingest", "preprocessing", "clips", "commands", "sweeps", "scaling")


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"There is no benchmark {', '.join(sorted(unknown))}. Choose from {', '.join(NAMES)}.")
    gpu = torch.cuda.get_device_name() if ON_A_GPU else "no GPU"
    processor = f"{CORES} {platform.machine()} cores ({torch.backends.cpu.get_cpu_capability()})"
    print(f"{processor}, {gpu}, PyTorch {torch.__version__}")
    failed = []
    for name in names or NAMES:
        print(f"\n## {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"These did not finish: {', '.join(failed)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
