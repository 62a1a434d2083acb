"""When `checkpoint` says that its plans trained alike."""

import json
from pathlib import Path

import pytest
from harness import results

# GPT-2 on an H200, without and with checkpoints.
PLAIN = [10.972590, 10.909234, 10.849915, 10.795169, 10.743887, 10.694285]
ROUNDED = [10.972590, 10.909234, 10.849915, 10.795300, 10.743856, 10.694326]


@pytest.mark.parametrize(
    ("attention", "losses", "same"),
    [
        ("cuDNN", ROUNDED, True),
        ("cuDNN", [*PLAIN[:-1], 10.72], False),
        ("cuDNN", [10.9726, *PLAIN[1:]], False),
        ("cuDNN", [*PLAIN[:-1], None], False),
        ("GEMMs and a softmax", ROUNDED, False),
    ],
)
def test_only_cudnns_own_rounding_is_forgiven(attention, losses, same):
    document = results("checkpoint", "--plan-only", "--hardware", "h200", "--sample-points", 2)
    for case, own in zip(document["cases"], (PLAIN, losses), strict=True):
        case.update(losses=own, attention_method=attention)
    Path("edited.json").write_text(json.dumps(document))
    assert f'"same_losses": {json.dumps(same)}' in json.dumps(results("report", "edited.json"))
