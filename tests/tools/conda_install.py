"""Installs conda-forge packages into a directory: conda_install.py DIR SPEC..."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def create(prefix: Path, specs: list[str]) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), sys.argv[2:]))
    # rattler's worker threads can crash an interpreter that is shutting down.
    os._exit(0)
