"""Our requests and our reading of the replies, beside those of each vendor's own SDK."""

import io

import cohere
import numpy as np
import openai
import pytest
import voyageai
from docling_core.types import doc
from google import genai
from PIL import Image

from support import builders, served, texts
from support.command import ask, run
from support.results import lines, metrics
from vdrfreeze.models.served.shapes import data_uri

PAGES = {f"p{n}": texts.text_of(n) for n in range(3)}
TEXTS = list(PAGES.values())
QUERY = "red barn"


def by_openai(url, given, role):
    client = openai.OpenAI(api_key="k", base_url=f"{url}/v1")
    reply = client.embeddings.create(
        model="toy", input=given, dimensions=8, encoding_format="float"
    )
    return [one.embedding for one in reply.data]


def by_cohere(url, given, role):
    inputs = {"texts": given}
    if isinstance(given[0], bytes):
        parts = [{"type": "image_url", "image_url": {"url": data_uri(one)}} for one in given]
        inputs = {"inputs": [{"content": [part]} for part in parts]}
    reply = cohere.ClientV2("k", base_url=url).embed(
        model="toy",
        input_type=f"search_{role}",
        embedding_types=["float"],
        output_dimension=8,
        truncate="NONE",
        **inputs,
    )
    return reply.embeddings.float_


def by_voyage(url, given, role):
    client = voyageai.Client("k", base_url=f"{url}/v1")
    options = {"model": "toy", "input_type": role, "truncation": False, "output_dimension": 8}
    if isinstance(given[0], bytes):
        return client.multimodal_embed(
            [[Image.open(io.BytesIO(one))] for one in given], **options
        ).embeddings
    return client.embed(given, **options).embeddings


def by_gemini(url, given, role):
    client = genai.Client(api_key="k", http_options={"base_url": url})
    if isinstance(given[0], bytes):
        parts = [genai.types.Part.from_bytes(data=one, mime_type="image/png") for one in given]
        given = [genai.types.Content(parts=[part], role="user") for part in parts]
    config = {"task_type": f"RETRIEVAL_{role.upper()}", "output_dimensionality": 8}
    reply = client.models.embed_content(model="toy", contents=given, config=config)
    return [one.values for one in reply.embeddings]


SDKS = {"openai": by_openai, "cohere": by_cohere, "voyage": by_voyage, "gemini": by_gemini}


def meaning(value):
    """Drop what is null, and put an image's pixels in its place: SDKs pack them otherwise."""
    if isinstance(value, list):
        return list(map(meaning, value))
    if not isinstance(value, dict):
        return value
    if value.keys() & {"image_url", "image_base64", "inlineData", "inline_data"}:
        return value.get("type"), served.content(value).convert("RGB").tobytes()
    return {key: meaning(inner) for key, inner in value.items() if inner is not None}


def sent(request):
    keys = [request.headers.get(name) for name in ("authorization", "x-goog-api-key")]
    return request.path, keys, meaning(request.body)


@pytest.fixture(autouse=True)
def key_variable(monkeypatch):
    monkeypatch.setenv("MINE", "k")


@pytest.mark.parametrize("vendor", SDKS)
def test_text_is_sent_and_read_as_the_sdk_does(server, vendor):
    flags = server.flags(f"{vendor}:toy", key_env="MINE", dimensions=8)
    result = ask("eval", texts.beir(PAGES, {"q": QUERY}), *flags)
    ours = list(map(sent, server.requests))
    pages = np.array(SDKS[vendor](server.url, TEXTS, "document"))
    (query,) = np.array(SDKS[vendor](server.url, [QUERY], "query"))
    assert all(sent(request) in ours for request in server.requests[-2:])
    cosines = pages @ query / np.linalg.norm(pages, axis=1) / np.linalg.norm(query)
    hits = ask("search", result["path"], QUERY, "--allow-host", server.host)["hits"]
    assert {hit["page"]: hit["score"] for hit in hits} == pytest.approx(
        dict(zip(PAGES, cosines, strict=True)), abs=1e-3
    )


@pytest.mark.parametrize("vendor", ["cohere", "voyage", "gemini"])
def test_images_are_sent_as_the_sdk_does(server, vendor):
    flags = server.flags(f"{vendor}:toy", key_env="MINE", dimensions=8, reads="pixels")
    run("eval", builders.documents(), *flags)
    ours = server.requests[-1]
    files = [io.BytesIO() for _ in range(5)]
    for image, file in zip(served.inputs(ours.body), files, strict=True):
        image.save(file, "PNG")
    SDKS[vendor](server.url, [file.getvalue() for file in files], "document")
    assert sent(server.requests[-1]) == sent(ours)


@pytest.mark.parametrize("vendor", ["cohere", "voyage"])
def test_a_reranking_is_sent_and_read_as_the_sdk_does(server, vendor):
    flags = server.flags(f"{vendor}:toy", "--rerank", key_env="MINE")
    dense = texts.write_dense_package(builders.write("dense", {}))
    result = ask("eval", texts.beir(PAGES, {"q": QUERY}), "--encoder", dense, *flags)["results"][1]
    ours = server.requests[-1]
    asked = {"model": "toy", "query": QUERY, "documents": ours.body["documents"]}
    if vendor == "cohere":
        reply = cohere.ClientV2("k", base_url=server.url).rerank(**asked)
    else:
        reply = voyageai.Client("k", base_url=f"{server.url}/v1").rerank(**asked, truncation=False)
    assert sent(server.requests[-1]) == sent(ours)
    (ranking,) = lines(result, "rankings")
    assert [PAGES[page] for page in ranking["pages"]] == [
        asked["documents"][one.index] for one in reply.results
    ]


def test_what_docling_saves_is_read():
    def place(page, start, end):
        return doc.ProvenanceItem(
            page_no=page, bbox=doc.BoundingBox(l=0, t=0, r=1, b=1), charspan=(start, end)
        )

    first, second = (doc.DoclingDocument(name=name) for name in "ab")
    first.add_text(doc.DocItemLabel.TEXT, "red barn", prov=place(1, 0, 8))
    first.add_text(doc.DocItemLabel.TEXT, "blue sky", prov=place(2, 0, 4)).prov.append(
        place(3, 5, 8)
    )
    cell = doc.TableCell(
        text="green hill",
        start_row_offset_idx=0,
        end_row_offset_idx=1,
        start_col_offset_idx=0,
        end_col_offset_idx=1,
    )
    second.add_table(doc.TableData(num_rows=1, num_cols=1, table_cells=[cell]), prov=place(2, 0, 0))
    (folder := builders.write("parsed", {})).mkdir()
    for document in (first, second):
        document.save_as_json(folder / f"{document.name}.json")
    result = ask("eval", builders.documents(), "--encoder=bm25", "--text=parsed")
    assert metrics(result)["ndcg@10"] == 1
