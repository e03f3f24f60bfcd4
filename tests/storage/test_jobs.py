"""What a cluster relies on, without Ray: work may be cut anywhere, and wrong answers are caught."""

import pickle
import subprocess
import sys
from collections import Counter

from support import builders, toy
from support.command import ask
from vdrfreeze.content.page_job import RenderJob
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models.encoding import EncodePages, EncodeQueries
from vdrfreeze.retrieval.exhaustive_search import ScoreJob
from vdrfreeze.retrieval.indexing import CompressJob
from vdrfreeze.retrieval.search import RescoreJob
from vdrfreeze.workspace import jobs
from vdrfreeze.workspace.store import vector_store
from vdrfreeze.workspace.workspace import Workspace


def another_page(outputs):
    """A page that is whole and matches its own hash, but is not the one that was asked for."""
    return outputs[::-1]


def negated_vectors(outputs):
    return [[Embedding(-entry.vectors) for entry in entries] for entries in outputs]


def raised_scores(outputs):
    return [block._replace(scores=block.scores + 1) for block in outputs]


# For each exact job, a wrong answer that is well formed.
FAULTS = {
    RenderJob: another_page,
    CompressJob: negated_vectors,
    ScoreJob: raised_scores,
    RescoreJob: lambda outputs: [scores + 1 for scores in outputs],
}


def test_chunks_give_the_same_id_and_the_checks_tell_right_from_wrong(
    encoder, new_home, monkeypatch
):
    chunks = Counter()

    def map_in_chunks(self, job, items, here=False):
        store = self.store
        job = pickle.loads(pickle.dumps(job))
        for chunk in job.chunks(items, 2):
            outputs = list(job.run(store, self.machine, chunk))
            assert job.is_complete(chunk, outputs)
            assert job.is_repeatable(store, self.machine, chunk, outputs)
            assert not job.is_complete(chunk, outputs[1:])
            if type(job) in FAULTS:
                wrong = FAULTS[type(job)](outputs)
                assert job.is_complete(chunk, wrong)
                assert not job.is_repeatable(store, self.machine, chunk, wrong)
            chunks[type(job)] += 1
            yield from outputs

    six_pages = builders.write(builders.documents(), {"c.pdf": toy.pdf("c1")})
    command = ["eval", six_pages, "--encoder", encoder, "--index=full:d=8,rescore=3"]
    whole = ask(*command)
    new_home()
    monkeypatch.setattr(Workspace, "map", map_in_chunks)
    monkeypatch.setattr(jobs, "MIN_CHUNK_BYTES", 1)
    monkeypatch.setattr(vector_store, "SHARD_BYTES", 1)  # a chunk never divides a shard
    assert ask(*command)["result_id"] == whole["result_id"]
    assert chunks.keys() == {EncodePages, EncodeQueries, *FAULTS}
    assert min(chunks.values()) > 1


def test_nothing_imports_ray_and_the_flag_says_how_to_get_it(encoder):
    script = "import sys; sys.modules['ray'] = None; from vdrfreeze.cli.main import main; main()"
    command = [sys.executable, "-c", script, "eval", builders.documents(), "--encoder", encoder]
    assert subprocess.run(command, capture_output=True).returncode == 0
    done = subprocess.run([*command, "--ray", "local"], capture_output=True, text=True)
    assert (done.returncode, "--extra ray" in done.stderr) == (3, True)
