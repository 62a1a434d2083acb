"""Puts the libraries that the program needs into a package, with their licence texts."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import elf

# The host's own. NVIDIA's are found when the program runs.
NEVER_BUNDLED = re.compile(
    r"ld-linux|lib(c|m|mvec|dl|pthread|rt|util|resolv|cuda|cudart|cublasLt|cupti|cudnn|nccl)\.so"
)
# An older copy of ours would keep the host's plug-ins, such as NCCL's, from loading.
CXX_RUNTIME = re.compile(r"lib(stdc\+\+|gcc_s)\.so")
HEADER_ONLY = {
    "nlohmann-json3-dev": "nlohmann_json",
    "libcli11-dev": "cli11",
    "libutfcpp-dev": "utfcpp",
    "libboost-dev": "libboost-headers",
    "catch2": "catch2",
}


def add_libraries(root: Path, licences: Path, conda: Path | None) -> None:
    folder, mpi = root / "lib" / "overlap", root / "lib" / "mpi" / "lib"
    ours = [path for path in elf.binaries(root) if not path.is_relative_to(mpi.parent)]
    present = {path.name for path in elf.binaries(root)}
    # MPI's libraries need only zlib beside glibc.
    wanted = [(binary, elf.resolved(binary)) for binary in [*ours, mpi / "libmpi.so.40"]]
    for binary, found in wanted:
        for name in elf.needed(binary):
            if (
                name in present
                or NEVER_BUNDLED.match(name)
                or (CXX_RUNTIME.match(name) and not conda)
            ):
                continue
            source = (
                conda / "lib" / name if conda and (conda / "lib" / name).exists() else found[name]
            )
            present.add(name)
            ours.append(Path(shutil.copy(source, folder / name)))
            wanted.append((source, found))
            add_licence(source.resolve(), licences, conda)
    for debian_name, conda_name in HEADER_ONLY.items():
        copy_licence(conda_name if conda else debian_name, licences, conda)

    for binary in ours:
        binary.chmod(0o755)
        elf.output("strip", "--strip-unneeded", binary)
        # RPATH and not RUNPATH, so that a cluster's module cannot put another MPI in its place.
        places = (os.path.relpath(place, binary.parent) for place in (folder, mpi, mpi / "openmpi"))
        path = ":".join(f"$ORIGIN/{place}" for place in places)
        elf.output("patchelf", "--force-rpath", "--set-rpath", path, binary)
    shutil.copy(folder / "libz.so.1", mpi / "openmpi")


def add_licence(library: Path, licences: Path, conda: Path | None) -> None:
    if conda and library.is_relative_to(conda):
        records = (json.loads(path.read_text()) for path in conda.glob("conda-meta/*.json"))
        owner = next(r["name"] for r in records if str(library.relative_to(conda)) in r["files"])
        return copy_licence(owner, licences, conda)
    # dpkg may know the file under /lib or under /usr/lib.
    pattern = "*" + str(library).removeprefix("/usr")
    owners = subprocess.run(["dpkg", "-S", pattern], capture_output=True, text=True, check=False)
    if not owners.stdout:
        raise SystemExit(f"package: no package owns {library}, so its licence is not known")
    copy_licence(owners.stdout.split(":")[0], licences, None)


def copy_licence(package: str, licences: Path, conda: Path | None) -> None:
    target = licences / package
    target.mkdir(exist_ok=True)
    if conda:
        records = (json.loads(path.read_text()) for path in conda.glob("conda-meta/*.json"))
        record = next(record for record in records if record["name"] == package)
        (target / "LICENSE-NAME").write_text(record["license"] + "\n")
        for texts in (
            Path(record["link"]["source"], "info", "licenses"),
            conda / "share" / "licenses" / package,
        ):
            if texts.is_dir():
                shutil.copytree(texts, target, dirs_exist_ok=True)
        return
    text = Path(shutil.copy(Path("/usr/share/doc", package, "copyright"), target)).read_text()
    for common in Path("/usr/share/common-licenses").iterdir():
        if str(common) in text:
            shutil.copy(common, target)
