"""Keys, envelopes, and `verify` at the depths that need the result alone."""

import base64
import hashlib
import json
import stat
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from hypothesis import given
from hypothesis import strategies as st
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

from support import builders
from support.command import ask, run
from support.results import Forger

SEALED = Path("result/manifest.dsse.json")


@pytest.fixture
def result(key):
    return ask(*builders.random_vectors(), "--key", key, "--out", "result")


def verify(*options, code):
    (verdict,) = ask("verify", "result", "--key", "key.pub", *options, code=code)["results"]
    return {level["depth"]: level["status"] for level in verdict["levels"]}, json.dumps(verdict)


def test_an_honest_result_passes_on_another_machine(result, new_home):
    new_home()
    levels, verdict = verify(code=0)
    assert (levels["signature"], levels["metrics"]) == ("passed", "passed")
    assert result["result_id"] in verdict


def test_a_level_beyond_the_depth_is_shown_as_not_checked(result):
    assert verify("--depth", "signature", code=0)[0]["metrics"] == "not checked"


def test_securesystemslib_accepts_the_envelope(result):
    public = load_pem_public_key(Path("key.pub").read_bytes())
    sealed = Envelope.from_dict(json.loads(SEALED.read_text()))
    assert len(sealed.verify([SSlibKey.from_crypto(public, keyid=result["signer"])], 1)) == 1
    statement = json.loads(sealed.payload)
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert {s["name"]: s["digest"]["sha256"] for s in statement["subject"]} == {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()
        for path in Path("result").glob("*-*")
    }


@pytest.mark.parametrize("part", ["payload", "sig", "rankings", "judgments", "pool"])
@given(place=st.integers(0, 10**6), bit=st.integers(0, 7))
def test_one_changed_byte_fails(result, part, place, bit):
    path = min(Path("result").glob(f"{part}-*"), default=SEALED)
    original = path.read_bytes()
    start, stop = 0, len(original)
    if path == SEALED:
        start = original.index(f'"{part}": "'.encode()) + len(part) + 5
        stop = original.index(b'"', start)
    changed = bytearray(original)
    changed[start + place % (stop - start)] ^= 1 << bit
    path.write_bytes(changed)
    try:
        if changed.translate(bytes.maketrans(b"-_", b"+/"))[start:stop] != original[start:stop]:
            levels, _ = verify(code=1)
            assert levels["signature"] == "failed"
            assert path == SEALED or levels["metrics"] == "not checked"
    finally:
        path.write_bytes(original)


def test_the_url_safe_alphabet_unknown_fields_and_a_missing_keyid_are_accepted(result):
    sealed = json.loads(SEALED.read_text())
    signature = base64.urlsafe_b64encode(base64.b64decode(sealed["signatures"][0]["sig"])).decode()
    SEALED.write_text(json.dumps(sealed | {"signatures": [{"sig": signature}], "other": 1}))
    verify(code=0)


def test_a_missing_file_fails(result):
    (path := min(Path("result").glob("rankings-*"))).unlink()
    assert f"{path.name} is missing" in verify(code=1)[1]


def test_an_untrusted_key_fails_even_when_it_lies_in_the_result(result):
    builders.write("result", {"key.pub": Path("key.pub").read_bytes()})
    run("keygen", "other")
    assert "no trusted key" in run("verify", "result", "--key", "other.pub", code=1).out
    assert "no trusted key" in run("verify", "result", code=1).out


def test_an_edited_metric_that_is_signed_again_fails_on_recomputing(result, key):
    forger = Forger("result", key)
    forger.claims["tasks"][0]["results"][0]["metrics"]["ndcg@10"] += 1e-12
    forger.sign()
    levels, verdict = verify(code=1)
    assert (levels["signature"], levels["metrics"]) == ("passed", "failed")
    assert "ndcg@10 is signed as" in verdict


@pytest.mark.parametrize(
    ("kind", "change", "complaint"),
    [
        ("rankings", lambda lines: lines[0]["pages"].reverse(), "is signed as"),
        ("rankings", lambda lines: lines[0]["scores"].reverse(), "not in the order"),
        ("judgments", lambda lines: lines.pop(), "counts queries"),
        ("pool", lambda lines: lines.pop(), "not in the pool"),
    ],
)
def test_an_edited_file_that_is_signed_again_fails_on_recomputing(
    result, key, kind, change, complaint
):
    forger = Forger("result", key)
    forger.rewrite(kind, change)
    forger.sign()
    assert complaint in verify(code=1)[1]


def test_a_wrong_result_id_fails(result, key):
    forger = Forger("result", key)
    forger.claims["result_id"] = "sha256:" + "0" * 64
    forger.sign(mend_id=False)
    assert "result id is signed as" in verify(code=1)[1]


def test_a_failure_wins_over_a_missing_result(result):
    run("verify", "result", "nowhere", "--key", "key.pub", code=3)
    run("verify", "result", "nowhere", code=1)


def test_the_first_run_makes_a_key_that_verify_then_trusts():
    assert "made your signing key" in run(*builders.random_vectors(), "--out", "result").err
    assert "made your" not in run(*builders.random_vectors(), "--out", "result").err
    run("verify", "result")


def test_keygen_keeps_the_key_private_and_never_overwrites(key):
    before = Path(key).read_text()
    assert before.startswith("-----BEGIN PRIVATE KEY-----")
    assert stat.S_IMODE(Path(key).stat().st_mode) == 0o600
    assert "never overwritten" in run("keygen", key, code=2).err
    assert Path(key).read_text() == before


def test_the_wrong_half_of_a_key_is_explained(result):
    assert "is not a public key" in run("verify", "result", "--key", "key", code=2).err
    assert "not a private key" in run(*builders.random_vectors(), "--key", "key.pub", code=2).err
