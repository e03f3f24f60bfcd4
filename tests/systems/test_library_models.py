"""st: and mteb: models, through a stand-in library: the protocol, the pins and the refusals."""

import hashlib
import json
import socket
import tomllib
from pathlib import Path

import pytest

import vdrfreeze
from support import builders, library, results, stand_in, toy
from support.command import ask, run
from support.gpu import needs_no_gpu
from support.hub import HEAD
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.system import system_id
from vdrfreeze.workspace.runtime import devices

PIN = Path("lockfiles/encoders/st-maker-model/model.toml")
QUERIES = ("red barn", "blue sky", "green hill")


@pytest.fixture
def python():
    builders.documents()
    return library.interpreter()


def evaluate(python, model, *flags, code=0):
    arguments = ["eval", "bench", "--encoder", model, "--index=full", "--python", python, *flags]
    return ask(*arguments) if code == 0 else run(*arguments, code=code).err


def verify(result, *flags, code=0):
    return run("verify", result["path"], "--depth=encoder", *flags, code=code).out


def marker_script():
    return f"open({str(Path('ran').resolve())!r}, 'w').close()".encode()


def with_own_code():
    config = {"auto_map": {"AutoModel": "modeling.Model"}}
    return library.model_files(config) | {"modeling.py": marker_script()}


def resign(result, key, change):
    forger = results.Forger(result["path"], key)
    system = forger.claims["encoder"]
    change(system)
    system["id"] = system_id(system["settings"], [Pin(**pin) for pin in system["files"]])
    forger.sign()


def test_a_hub_model_is_pinned_and_then_runs_offline(hub, python):
    used = library.model_files() | {"README.md": b"A model.", "1_Pooling/config.json": b"{}"}
    unused = {"pytorch_model.bin": b"twin", "onnx/model.onnx": b"", ".gitattributes": b""}
    hub.repositories["maker/model"] = used | unused
    assert "--locked forbids" in evaluate(python, "st:maker/model", "--locked", code=3)
    result = evaluate(python, "st:maker/model")

    keys = dict(zip(("a.pdf#page=1", "b.pdf#page=2"), ("a1", "b2"), strict=True))
    for query, line in zip(QUERIES, results.lines(result, "rankings"), strict=True):
        for page, key in keys.items():
            asked = stand_in.letters(query)
            seen = toy.colours(key).transpose(2, 0, 1).ravel() / 127.5 - 1
            cosine = asked @ seen / (asked @ asked * (seen @ seen)) ** 0.5
            score = line["scores"][line["pages"].index(page)] / 32767**2
            assert score == pytest.approx(cosine, abs=0.01)
    hashes = {path: hashlib.sha256(data).hexdigest() for path, data in used.items()}
    pinned = tomllib.loads(PIN.read_text())["repositories"]["model"]
    assert pinned["source"]["revision"] == HEAD
    for listed in (pinned["files"], result["encoder"]["files"]):
        assert {pin["path"]: pin["sha256"] for pin in listed} == hashes
    assert sorted(hub.downloads) == sorted(used)
    assert result["encoder"]["settings"]["dtype"] == "float32"
    assert result["encoder"]["origin"]["versions"]["sentence-transformers"] == "6.3.0"
    assert str(python.parent) not in json.dumps(result["encoder"])
    exported = ask("export", result["path"], "--format=mteb", "--out=out")["files"][0]
    assert Path(exported).parent == Path("out/results/maker__model", HEAD)
    (gap,) = ask("compare", result["path"], exported)["gaps"]
    assert {"model revision", "precision"} <= set(gap["agrees"])

    hub.repositories["maker/model"] = library.model_files(shift=1)
    again = evaluate(python, f"st:maker/model@{HEAD[:7]}", "--offline", "--locked")
    assert again["result_id"] == result["result_id"]
    assert again["run"]["computed"]["encoding_pages"] == 0


@pytest.mark.slow
def test_the_id_covers_files_and_settings_and_the_cache_also_covers_libraries(python):
    builders.write("one", library.model_files(causal=True))
    builders.write("same", library.model_files(causal=True))
    first = evaluate(python, "st:one")
    upgraded = evaluate(library.interpreter("newer", "7.0.0"), "st:same")
    assert upgraded["result_id"] == first["result_id"]
    assert upgraded["run"]["computed"]["encoding_pages"] == 5

    settings = ["--set=attention=bidirectional", "--set=queries.prefix=Query: "]
    changed = evaluate(python, "st:one", *settings)
    assert first["encoder"]["settings"]["attention"] == "causal"
    assert changed["encoder"]["settings"]["attention"] == "bidirectional"
    assert changed["encoder"]["id"] != first["encoder"]["id"]
    assert results.lines(changed, "rankings") != results.lines(first, "rankings")
    assert "cannot be run with" in evaluate(python, "st:one", "--set=pages.long_side=9", code=2)
    assert "not a setting" in evaluate(python, "st:one", "--set=remote_code=true", code=2)


def test_a_recipe_is_followed_and_unknown_attention_is_asked_for(hub, python):
    files = library.model_files({"model_type": "qwen3_5"}, causal=True)
    hub.repositories = dict.fromkeys(("athrael-soju/colqwen3.5-4.5B-v3", "maker/model"), files)
    assert "--set attention=" in evaluate(python, "st:maker/model", code=2)
    assert "model.safetensors" not in hub.downloads
    result = evaluate(python, "st:athrael-soju/colqwen3.5-4.5B-v3")
    assert result["encoder"]["settings"]["attention"] == "bidirectional"


@pytest.mark.slow
def test_an_adapter_and_its_base_cross_an_air_gap(hub, python, new_home, key, monkeypatch):
    adapter = {"base_model_name_or_path": "maker/base", "revision": "ef" * 20}
    hub.repositories["maker/base"] = library.model_files(shift=0.5)
    hub.repositories["maker/model"] = library.model_files() | {
        "adapter_config.json": json.dumps(adapter).encode()
    }
    result = evaluate(python, "st:maker/model", "--key", key)
    assert "@base/model.safetensors" in [pin["path"] for pin in result["encoder"]["files"]]
    assert result["encoder"]["origin"]["sources"]["base"]["revision"] == "ef" * 20
    run("pack", result["path"], "--vectors", "--out", "bundle.tar.zst")

    hub.repositories.clear()
    new_home()
    trusted = ["--key", Path(f"{key}.pub").resolve()]
    monkeypatch.chdir(builders.write("far", {"README": ""}))
    unpacked = ask("unpack", "../bundle.tar.zst")
    assert unpacked["encoders"] == ["st:maker/model"]
    run("store", "gc")
    run("verify", *unpacked["results"], "--depth=encoder", "--python", python, *trusted)
    again = ask("eval", *unpacked["lockfiles"], "--encoder=st:maker/model", "--index=full",
                "--python", python, "--offline", "--locked")  # fmt: skip
    assert again["result_id"] == result["result_id"]


@pytest.mark.slow
def test_an_adapter_in_a_folder_finds_its_base_beside_it(python):
    builders.write("base", library.model_files(shift=0.5))
    config = {"adapter_config.json": json.dumps({"base_model_name_or_path": "../base"})}
    builders.write("adapter", library.model_files() | config)
    adapted = evaluate(python, "st:adapter")
    assert results.lines(adapted, "rankings") == results.lines(
        evaluate(python, "st:base"), "rankings"
    )


@pytest.mark.slow
def test_gc_keeps_a_pinned_model(hub, python):
    hub.repositories["maker/model"] = library.model_files()
    assert ask("encoder", "check", "st:maker/model", "--python", python)["ok"]
    run("store", "gc")
    evaluate(python, "st:maker/model", "--offline")


def test_verify_says_which_library_it_needs_and_starts_no_other_interpreter(python, key):
    builders.write("model", library.model_files())
    result = vdrfreeze.evaluate("bench", "st:model", indexes="full", python=python, key=key)
    assert vdrfreeze.verify(result["path"], f"{key}.pub", depth="encoder", python=python)["ok"]
    started = library.starts(python)
    shown = verify(result, "--key", f"{key}.pub", code=3)
    assert "--python PATH" in shown
    assert "sentence-transformers 6.3.0" in shown

    resign(result, key, lambda system: system["origin"].update(python=str(python)))
    verify(result, "--key", f"{key}.pub", code=3)
    resign(result, key, lambda system: system["settings"].update(python=str(python)))
    assert "--python" in verify(result, "--key", f"{key}.pub", code=None)
    assert library.starts(python) == started


def test_a_models_own_code_runs_only_with_the_flag(python, key):
    builders.write("model", with_own_code())
    refusal = evaluate(python, "st:model", code=2)
    assert "--trust-remote-code" in refusal
    assert "modeling.Model" in refusal
    assert library.starts(python) == 0
    result = evaluate(python, "st:model", "--trust-remote-code", "--key", key)
    assert result["encoder"]["settings"]["remote_code"]
    Path("ran").unlink()

    started = library.starts(python)
    flags = ["--python", python, "--key", f"{key}.pub"]
    assert "--trust-remote-code" in verify(result, *flags, code=3)
    run("pack", result["path"], "--vectors", "--out", "bundle.tar.zst")
    run("verify", "bundle.tar.zst", "--depth=encoder", *flags, code=3)
    Path("trial.toml").write_text(
        'version = 1\nbenchmarks = ["./bench"]\n[systems.mine]\nencoder = "st:model"'
    )
    assert "--trust-remote-code" in run("run", "trial.toml", "--python", python, code=2).err
    assert library.starts(python) == started
    assert not Path("ran").exists()
    verify(result, *flags, "--trust-remote-code")
    Path("ran").unlink()

    resign(result, key, lambda system: system["settings"].pop("remote_code"))
    assert "--trust-remote-code" in verify(result, *flags, code=3)
    assert not Path("ran").exists()


def test_code_that_nothing_names_is_pinned_and_never_shown_to_the_library(python):
    builders.write("model", library.model_files() | {"train.py": marker_script()})
    result = evaluate(python, "st:model", "--trust-remote-code")
    assert "train.py" in [pin["path"] for pin in result["encoder"]["files"]]
    assert not Path("ran").exists()


def test_a_result_cannot_smuggle_code_under_another_spelling_of_its_path(python, key):
    builders.write("model", library.model_files() | {"train.py": marker_script()})
    result = evaluate(python, "st:model", "--key", key)
    resign(result, key, lambda system: system["files"][-1].update(path="train.py/."))
    shown = verify(result, "--python", python, "--key", f"{key}.pub", code=1)
    assert "ambiguous paths" in shown
    assert not Path("ran").exists()


@pytest.mark.slow
def test_code_from_another_repository_is_pinned(hub, python):
    config = {"auto_map": {"AutoModel": "maker/code--modeling.Model"}}
    hub.repositories["maker/model"] = library.model_files(config)
    hub.repositories["maker/code"] = {"modeling.py": marker_script(), "model.safetensors": b""}
    result = evaluate(python, "st:maker/model", "--trust-remote-code")
    paths = [pin["path"] for pin in result["encoder"]["files"]]
    assert [path for path in paths if path.startswith("@")] == ["@maker--code/modeling.py"]
    assert Path("ran").exists()


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("modules.json", [{"type": "custom.Module"}]),
        ("modules.json", [{"type": "sentence_transformers.base.modules.module.torch"}]),
        ("2_Router/router_config.json", {"types": {"query": "custom.Module"}}),
        ("2_Dense/config.json", {"activation_function": "torch.utils.collect_env.main"}),
        ("config.json", {"sentence_transformers": {"activation_fn": "torch.hub.load"}}),
        ("config.json", {"_attn_implementation": "maker/kernel"}),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["words.Tokenizer", None]}}),
        ("sentence_bert_config.json", {"model_args": {"weights_only": False}}),
        ("sentence_bert_config.json", {"modality_config": {"text": {"method": "push_to_hub"}}}),
        ("2_Dense/pytorch_model.bin", "a pickle"),
    ],
)
def test_whatever_names_code_is_refused_before_anything_starts(python, path, content):
    builders.write("model", library.model_files() | {path: json.dumps(content)})
    refusal = evaluate(python, "st:model", code=2)
    assert "--trust-remote-code" in refusal
    assert path in refusal
    assert library.starts(python) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "code", "message"),
    [
        (library.model_files({"architectures": ["ColQwen2"]}, None), 2, "random projection"),
        (library.model_files(random=True), 2, "random projection"),
        (library.model_files(pickle=True), 3, "--trust-remote-code"),
        (library.model_files(dies=True), 3, "the library gives up"),
        (library.model_files() | {"model.safetensors": "cut sh"}, 3, "JSONDecodeError"),
        (library.model_files() | {"config.json": "{"}, 2, "config.json is not valid JSON"),
        (library.reranker_files(), 2, "--rerank"),
        ({"notes.txt": ""}, 2, "holds no model"),
    ],
)
def test_a_model_that_cannot_be_run_gets_a_clear_error(python, files, code, message):
    builders.write("model", files)
    assert message in evaluate(python, "st:model", code=code)
    assert not Path("manifests").exists()


def test_the_worker_opens_no_socket(python):
    with socket.create_server(("127.0.0.1", 0)) as server:
        builders.write("model", library.model_files(port=server.getsockname()[1]))
        assert "offline" in evaluate(python, "st:model", code=3)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_bad_names_and_interpreters(hub, python):
    hub.repositories["maker/model"] = library.model_files()
    for name in ("st:", "st:absent", "st:maker/model@", "mteb:../model"):
        assert "neither a folder nor a Hub id" in evaluate(python, name, code=2)
    assert "Did you mean" in evaluate(python, "mteb:maker/unknown", code=2)
    assert "hosted" in evaluate(python, "mteb:maker/hosted", code=2)
    assert "is not a program" in evaluate(python.parent, "st:maker/model", code=2)
    assert "stopped while" in evaluate("true", "st:maker/model", code=3)
    lacking = run("eval", "bench", "--encoder=st:maker/model", code=3).err
    assert "--extra models" in lacking
    assert "model.safetensors" not in hub.downloads


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda system: system["settings"].update({"queries.prefix": "Query: "}), "not this enc"),
        (lambda system: system["settings"].update(prompts={"query": "x"}), "does not run as"),
    ],
)
def test_forged_settings_fail_at_depth_encoder(python, key, change, message):
    builders.write("model", library.model_files())
    result = evaluate(python, "st:model", "--key", key)
    resign(result, key, change)
    assert message in verify(result, "--python", python, "--key", f"{key}.pub", code=1)


@needs_no_gpu
def test_a_gpu_that_only_pytorch_can_use_is_used_and_recorded(python, monkeypatch):
    monkeypatch.setattr(devices, "driver", lambda: devices.GpuDriver("12.4", ["T4", "L4"]))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    builders.write("model", library.model_files(notes_gpus=str(Path("gpus").resolve())))
    result = evaluate(python, "st:model", "--device=cuda:1")
    assert result["run"]["devices"] == ["L4", "cpu"] and Path("gpus").read_text() == "5"

    builders.write("stubborn", library.model_files(ignores_device=True))
    result = evaluate(python, "st:stubborn", "--device=cuda:1")
    assert result["run"]["devices"] == [result["encoder"]["origin"]["device"]] == ["cpu"]


def test_a_missing_torchvision_is_found_before_the_weights_are_fetched(hub, python):
    hub.repositories["maker/model"] = library.model_files() | {
        "video_preprocessor_config.json": b"{}"
    }
    assert "needs torchvision" in evaluate(python, "st:maker/model", code=3)
    assert "model.safetensors" not in str(hub.requests)
