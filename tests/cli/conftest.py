import pytest
from harness import ON_XPU, XPU_BUILT, results, standins


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder, with caches of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(params=["cpu", "cuda", *["xpu"] * XPU_BUILT])
def on_backend(request):
    """Like `results`, on each back end in turn. CUDA runs on the stand-ins, SYCL on the CPU."""
    base = standins() if request.param == "cuda" else ON_XPU if request.param == "xpu" else {}

    def measure(*arguments, env=None, **options):
        env = {**base, **(env or {})}
        return results(*arguments, "--backend", request.param, env=env, **options)

    return measure
