"""What version 1 of each format stored must open in every release. Never rewrite the samples."""

import shutil
from pathlib import Path

import pytest

from support.command import ask

SAMPLES = Path(__file__).parent / "samples" / "1"


@pytest.fixture(autouse=True)
def samples(tmp_path):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)


def signed_id(result):
    return ask("verify", result, "--key", "signer.pub")["results"][0]["result_id"]


def test_a_store_a_lockfile_and_a_package_still_give_their_result():
    shutil.rmtree("documents")
    result = ask("eval", "lockfiles/documents.lock.json", "--encoder", "encoder", "--offline")
    assert result["result_id"] == signed_id("result")


def test_the_same_vectors_still_give_the_same_id():
    indexes = ["full", "full:d=8", "hac:k=32", "hac:d=8,k=4", "hac:k=4,w=0"]
    options = [f"--index={index}" for index in indexes]
    result = ask("eval", "imported", "--embeddings", "imported-vectors", *options)
    assert result["result_id"] == signed_id("imported-result")
