"""A model runs as its makers run it, and a task as MTEB scores it, or the user is told."""

from pathlib import Path

import pytest

from support import builders, library, results, texts
from support.command import ask, run
from support.hub import HEAD
from vdrfreeze.catalog import mteb, search
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.system import system_id

E5 = {"queries.prefix": "query: ", "pages.prefix": "passage: "}


@pytest.fixture
def command():
    texts.beir({"a": "red barn", "b": "blue sky"}, {"q": "barn"})
    return ["eval", "bench", "--index=full", "--python", library.interpreter()]


def test_a_dot_product_model_is_refused_unless_the_cosine_is_asked_for(command):
    builders.write("model", library.model_files(modality="text", similarity="dot"))
    assert "ranks by dot" in run(*command, "--encoder=st:model", code=2).err
    assert not Path("manifests").exists()
    result = ask(*command, "--encoder=st:model", "--set=similarity=cosine")
    assert result["encoder"]["settings"]["similarity"] == "cosine"


@pytest.mark.slow
def test_the_cosine_can_be_asked_for_one_of_several_encoders(command):
    builders.write("model", library.model_files(modality="text", similarity="dot"))
    encoders = ["--encoder=bm25", "--encoder=st:model", "--set=st:model:similarity=cosine"]
    outcome = run(*command, *encoders, "--json")
    assert outcome.json["results"][1]["encoder"]["settings"]["similarity"] == "cosine"
    assert outcome.err.count("reads a query as") == 1


@pytest.mark.slow
def test_an_earlier_result_of_a_dot_product_model_verifies_with_a_warning(command, key):
    builders.write("model", library.model_files(modality="text", similarity="dot"))
    result = ask(*command, "--encoder=st:model", "--set=similarity=cosine", "--key", key)
    forger = results.Forger(result["path"], key)
    system = forger.claims["encoder"]
    del system["settings"]["similarity"], system["origin"]["set"]
    system["id"] = system_id(system["settings"], [Pin(**pin) for pin in system["files"]])
    forger.sign()
    flags = ["--depth=encoder", *command[-2:], "--key", f"{key}.pub"]
    assert "its makers use dot" in " ".join(run("verify", result["path"], *flags).err.split())


def test_prompts_and_the_librarys_warnings_are_shown_also_from_the_cache(command):
    builders.write("e5-small-v2", library.model_files(modality="text", warns=True))
    for _ in range(2):
        shown = " ".join(run(*command, "--encoder=st:e5-small-v2").err.split())
        assert "a query as 'query: {query}', and a page as 'passage: {page}'" in shown
        assert shown.count("it is slow without its kernel") == 1
        assert shown.count("its scores may move") == 1
        assert "routine" not in shown
        assert "renamed" not in shown


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"README.md": "---\nmodel-index:\n- name: e5-base-v2\n---"}, E5),
        ({"config.json": '{"_name_or_path": "intfloat/multilingual-e5-base"}'}, E5),
        ({"README.md": "Better than e5-base-v2."}, dict.fromkeys(E5, "")),
    ],
)
def test_a_folder_is_known_by_its_card_or_its_configuration(command, files, expected):
    builders.write("model", library.model_files(modality="text") | files)
    settings = ask(*command, "--encoder=st:model")["encoder"]["settings"]
    assert {name: settings[name] for name in E5} == expected


@pytest.mark.slow
def test_only_an_unchanged_model_is_exported_under_its_published_name(hub, command):
    hub.repositories["maker/model"] = library.model_files(modality="text", tokenizer=True)
    cut = "--set=pages.windows=1"
    folders = []
    for flags in ([cut], [], [cut, "--set=queries.prefix=a"], [cut, "--set=queries.prefix=b"]):
        result = ask(*command, "--encoder=st:maker/model", *flags)
        (path,) = ask("export", result["path"], "--format=mteb", "--out=out")["files"]
        folders.append(Path(path).parent)
    assert folders[0] == Path("out/results/maker__model", HEAD)
    assert all(folder.parent.name.startswith("vdrfreeze__") for folder in folders[1:])
    assert len(set(folders)) == 4


@pytest.mark.parametrize(
    ("task", "reads_pixels", "name"),
    [
        ("vidore-v3/computer_science/fr", True, "Vidore3ComputerScienceRetrieval"),
        ("vidore-v1/docvqa", True, "VidoreDocVQARetrieval"),
        ("demo", True, None),
    ],
)
def test_a_catalog_task_has_its_own_task_in_mteb(task, reads_pixels, name):
    assert mteb.task_name(search.choose(task).tasks[0], reads_pixels) == name


def publish_arguments(hub, name):
    pages = {"for": "ban cars in cities", "against": "cities need cars and buses", "x": "blue sky"}
    tables = {
        "corpus": [{"_id": page, "text": text} for page, text in pages.items()],
        "queries": [{"_id": "for", "text": pages["for"]}],
        "qrels": [{"query-id": "for", "corpus-id": "against", "score": 1}],
    }
    hub.repositories[name] = {
        f"{role}/test-00000-of-00001.parquet": builders.parquet(rows)
        for role, rows in tables.items()
    }


@pytest.mark.parametrize(
    ("dataset", "protocol", "first"),
    [
        ("mteb/arguana", "mteb", "against"),
        ("mteb/arguana", "standard", "for"),
        ("mteb/scifact", "mteb", "for"),
    ],
)
def test_a_query_finds_itself_unless_mteb_leaves_it_out(hub, dataset, protocol, first):
    publish_arguments(hub, dataset)
    result = ask("eval", f"hub:{dataset}", "--encoder=bm25", "--protocol", protocol)
    assert results.lines(result, "rankings")[0]["pages"][0] == first
    run("verify", result["path"], "--depth=encoder")


def test_a_result_in_which_a_query_found_itself_verifies_with_a_warning(hub, key, monkeypatch):
    publish_arguments(hub, "mteb/arguana")
    with monkeypatch.context() as earlier:
        earlier.setattr(mteb, "ignores_identical_ids", lambda spec: False)
        result = ask("eval", "hub:mteb/arguana", "--encoder=bm25", "--protocol=mteb", "--key", key)
    verify = ["verify", result["path"], "--depth=scores", "--key", f"{key}.pub"]
    run(*verify, code=1)
    forger = results.Forger(result["path"], key)
    forger.claims["run"]["versions"]["readers"] = "3"
    forger.sign()
    assert "leaves out the page that has a query's id" in str(ask(*verify))
