"""What a cluster relies on, without Ray: work may be cut anywhere, and wrong answers are caught."""

import subprocess
import sys

from support import builders
from support.command import ask
from vdrfreeze import parallel
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.workflows import indexing, jobs, pictures, scanning
from vdrfreeze.workflows.workspace import Workspace

FAULTS = {
    pictures.DRAW: lambda outcomes: outcomes[::-1],
    indexing.COMPRESS: lambda outcomes: [[Embedding(-e.vectors) for e in o] for o in outcomes],
    scanning.SCORE: lambda outcomes: [(pages, scores + 1) for pages, scores in outcomes],
}


def test_chunks_give_the_same_id_and_the_checks_tell_right_from_wrong(
    encoder, new_home, monkeypatch
):
    def in_chunks(workspace, job, shared, items):
        for chunk in job.cut(items) if job.cut else parallel.batches(items, 2):
            outcomes = list(job.work(workspace, shared, chunk))
            assert job.check(workspace, shared, chunk, outcomes, True)
            assert not job.check(workspace, shared, chunk, outcomes[1:], False)
            if job in FAULTS and len(chunk) > 1:
                caught[job] = not job.check(workspace, shared, chunk, FAULTS[job](outcomes), True)
            yield from outcomes

    command, caught = ["eval", builders.documents(), "--encoder", encoder, "--index=full:d=8"], {}
    whole = ask(*command)
    new_home()
    monkeypatch.setattr(Workspace, "spread", in_chunks)
    monkeypatch.setattr(jobs, "MIN_CHUNK_BYTES", 1)
    assert ask(*command)["result_id"] == whole["result_id"]
    assert caught == dict.fromkeys(FAULTS, True)


def test_nothing_imports_ray_and_the_flag_says_how_to_get_it(encoder):
    script = "import sys; sys.modules['ray'] = None; from vdrfreeze.cli.main import main; main()"
    command = [sys.executable, "-c", script, "eval", builders.documents(), "--encoder", encoder]
    assert subprocess.run(command, capture_output=True).returncode == 0
    done = subprocess.run([*command, "--ray", "local"], capture_output=True, text=True)
    assert (done.returncode, "--extra ray" in done.stderr) == (3, True)
