import re

import numpy as np
import pytest
from PIL import Image

from support import builders, toy
from support.command import ask, run
from support.results import lines, metrics
from vdrfreeze.formats import scenes
from vdrfreeze.pages import degrading, pixels

PAGE = Image.fromarray((np.indices((120, 90, 3)).prod(axis=0) % 256).astype(np.uint8))


@pytest.mark.slow
def test_the_25_conditions_differ_and_follow_their_seed():
    def hashes(seed, page="a"):
        return [
            pixels.digest(degrading.degrade(PAGE, d, page)) for d in scenes.parse("all:all", seed)
        ]

    first = hashes(0)
    assert first == hashes(0)
    assert len({pixels.digest(PAGE), *first, *hashes(1), *hashes(0, "b")}) == 1 + 3 * 25


def test_a_scene_is_a_named_variant_with_its_settings_pixels_and_loss(encoder, new_home):
    bench = builders.write(builders.documents(), {"loose.png": toy.png(1)})
    command = [
        "eval",
        bench,
        "--encoder",
        encoder,
        "--index=full",
        "--degrade=skew:extreme",
        "--degrade=illum",
    ]
    result = ask(*command)
    names = [task["name"] for task in result["tasks"]]
    assert names == ["bench", "bench+simulated-skew:extreme", "bench+simulated-illumination"]
    assert [len(task["change"].get("conditions", ())) for task in result["tasks"]] == [0, 1, 5]
    assert (
        len({line["pixels"] for task in range(3) for line in lines(result, "pool", task)}) == 3 * 6
    )
    losses = [metrics(result)["ndcg@10"] - metrics(result, task)["ndcg@10"] for task in (1, 2)]
    assert [row["loss"] for row in result["robustness"]] == losses
    assert re.search("nDCG@10 +simulated +change", run(*command).out)
    run("verify", result["path"], "--depth", "encoder")
    assert ask(*command, "--seed", 1)["result_id"] != result["result_id"]
    new_home()
    assert ask(*command, "--threads", 1)["result_id"] == result["result_id"]


def test_it_refuses_what_would_not_see_the_change(encoder):
    assert "pixels" in run(*builders.random_vectors(), "--degrade", "skew", code=2).err
    assert (
        "curled"
        in run("eval", "demo", "--encoder", encoder, "--degrade", "warping:wet", code=2).err
    )
