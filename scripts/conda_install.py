"""Installs a conda-forge package, on a machine that need not have conda: PACKAGE DIRECTORY."""

import asyncio
import os
import shutil
import subprocess
import sys

import rattler


async def install(package: str, directory: str) -> None:
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=system)
    await rattler.install(records, directory, show_progress=False)


if micromamba := shutil.which("micromamba"):
    subprocess.run(
        [micromamba, "create", "-yqc", "conda-forge", "-p", *sys.argv[:0:-1]], check=True
    )
else:
    asyncio.run(install(*sys.argv[1:]))
    os._exit(0)
