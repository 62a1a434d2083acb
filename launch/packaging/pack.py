"""Makes the bundle and the wheel. `launch/package` runs it.

usage: pack.py BUILD [BUILD_WITH_ANOTHER_CUDA]
"""

import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path

import elf
from libraries import add_libraries
from open_mpi import add_open_mpi

ROOT = Path(__file__).resolve().parents[2]
DIST = ROOT / "build" / "dist"
LARGEST_MIB = 56


def stage(root: Path, build: Path, others: list[Path]) -> None:
    elf.output("cmake", "--install", build, "--prefix", root)
    elf.output("cmake", "--install", build, "--prefix", root, "--component", "tests")
    if not (root / "lib" / "overlap" / "pmix-server").exists():
        raise SystemExit("package: this build lacks OpenPMIx, so torchrun could not start it")
    # It needs 3 GB of Intel's libraries, and finds them only where it was built.
    for module in root.glob("lib/overlap/liboverlap_xpu*"):
        module.unlink()
    for other in others:
        for module in other.glob("lib/overlap/liboverlap_cud*[0-9].so"):
            shutil.copy(module, root / "lib" / "overlap")
    licences = root / "share" / "licenses"
    add_open_mpi(root / "lib" / "mpi", licences)
    cache = (build / "CMakeCache.txt").read_text()
    compiler = Path(re.findall(r"CMAKE_CXX_COMPILER:\w+=(.*)", cache)[0])
    conda = compiler.parents[1] if (compiler.parents[1] / "conda-meta").is_dir() else None
    add_libraries(root, licences, conda)
    shutil.copy(ROOT / "LICENSE", licences)
    for texts in ROOT.glob("build/cudnn-frontend/*.dist-info/licenses"):
        shutil.copytree(texts, licences / "cudnn-frontend")


def make_wheel(root: Path, scratch: Path, glibc: str) -> Path:
    package = scratch / "overlap_harness"
    left_out = ["tests", "benchmarks", "libexec"]
    shutil.copytree(root, package, ignore=lambda folder, _: left_out * (Path(folder) == root))
    shutil.copytree(
        ROOT / "python" / "overlap_harness",
        package,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for name in ("pyproject.toml", "CMakeLists.txt", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, scratch)
    settings = {"wheel.cmake": "false", "wheel.platlib": "true", "wheel.packages": package.name}
    options = [f"--config-settings={key}={value}" for key, value in settings.items()]
    elf.output(
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "--disable-pip-version-check",
        *options,
        ".",
        cwd=scratch,
    )
    tag = f"manylinux_{glibc.replace('.', '_')}_{platform.machine()}"
    name = elf.output("wheel", "tags", "--platform-tag", tag, *scratch.glob("*.whl")).strip()
    return Path(shutil.move(scratch / name, DIST))


def main() -> None:
    build, *others = (Path(word).resolve() for word in sys.argv[1:])
    version = elf.output(build / "bin" / "overlap", "--version").split()[1]
    shutil.rmtree(DIST, ignore_errors=True)
    DIST.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        root = scratch / f"overlap-{version}-linux-{platform.machine()}"
        stage(root, build, others)
        glibc = ".".join(map(str, elf.newest_version(elf.binaries(root), "GLIBC")))
        wheel = make_wheel(root, scratch, glibc)
        (root / "bin" / "mpirun").symlink_to("../lib/mpi/bin/mpirun")
        bundle = DIST / f"{root.name}.tar.gz"
        elf.output("tar", "--owner=0", "--group=0", "-czf", bundle, root.name, cwd=scratch)
        modules = sorted(
            path.stem.partition("_")[2] for path in root.glob("lib/overlap/liboverlap_c[pu]*")
        )
    for package in (bundle, wheel):
        print(
            f"package: wrote {package.relative_to(ROOT)}, {package.stat().st_size / 2**20:.1f} MiB"
        )
    print(f"package: they need glibc {glibc} or later, and hold {', '.join(modules)}")
    if bundle.stat().st_size > LARGEST_MIB * 2**20:
        raise SystemExit(f"package: the bundle is larger than {LARGEST_MIB} MiB")


if __name__ == "__main__":
    main()
