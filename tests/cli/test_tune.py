from harness import TINY, overlap, results, saved_results

CPU = ("--ranks", 2, "--backend", "cpu")


def test_every_setting_that_tune_tries_is_a_flag_of_run():
    cases = results("tune", *CPU, *TINY)["cases"]
    assert len({str(case["settings"]) for case in cases}) == 4 * 2 * 4
    assert [case["recommended"] for case in cases].count(True) == 1
    (given,) = [case["both_s"] for case in cases if case["baseline"]]
    assert [case["speedup"] for case in cases] == [given / case["both_s"] for case in cases]
    settings = cases[-1]["settings"]
    flags = [word for key, value in settings.items() for word in (f"--{key}", value)]
    assert results("run", *CPU, *TINY, *flags)["cases"][0]["settings"] == settings


def test_a_change_that_must_win_is_found_and_confirmed():
    """500 pieces of a dozen elements each cost many times what one message does."""
    done = overlap("tune", *CPU, *TINY[:6], "--chunks", 500, "--rounds", 11, "--max-seconds", 4)
    best, *others = saved_results()["cases"]
    assert best["recommended"] and not best["baseline"]
    assert best["settings"]["chunks"] <= 8
    assert best["speedup_interval"][0] > 1
    assert [case["settings"]["chunks"] for case in others if case["baseline"]] == [500]
    assert "In a PyTorch job" in done.stdout.split("CHANGE")[1]
