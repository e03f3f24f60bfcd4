"""Exports a text model of the BERT kind: a ColBERT, a bi-encoder or a cross-encoder.

sentence-transformers loads it, since that library knows its own layout, PyLate's and Stanford
ColBERT's. The package's settings are read from the loaded model, whose modules are then traced.
"""

import logging
from pathlib import Path
from typing import Any

import sentence_transformers
import torch
from safetensors import SafetensorError

from vdrfreeze import files
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.encoder import EncoderFile, EncoderSpec, FamilyName, QuerySettings
from vdrfreeze.models import checking
from vdrfreeze.models.export import attention, parity, tracing
from vdrfreeze.models.export.checkpoint import Checkpoint
from vdrfreeze.models.export.templates import prompt
from vdrfreeze.models.recipes import Recipe

CLASSES: dict[FamilyName, Any] = {
    "colbert": sentence_transformers.MultiVectorEncoder,
    "bi-encoder": sentence_transformers.SentenceTransformer,
    "cross-encoder": sentence_transformers.CrossEncoder,
}
TITLES = {"colbert": "ColBERT", "bi-encoder": "A bi-encoder", "cross-encoder": "A cross-encoder"}
OUTPUTS = {
    "colbert": "token_embeddings",
    "bi-encoder": "sentence_embedding",
    "cross-encoder": "scores",
}
MOST_QUERY_TOKENS = 8192


class TextModel(torch.nn.Module):
    """Holds a text model in float32, as sentence-transformers loads it.

    No code from the checkpoint is run. Raises BadInput if a weight would be left random, or if the
    model compares its vectors otherwise than by cosine or MaxSim.
    """

    def __init__(self, checkpoint: Checkpoint, family: FamilyName) -> None:
        super().__init__()
        self.family = family
        logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
        try:
            self.model = CLASSES[family](
                str(checkpoint.base),
                device="cpu",
                local_files_only=True,
                model_kwargs={"dtype": torch.float32, "use_safetensors": True},
            )
        except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
            problem = f"sentence-transformers cannot load {checkpoint.name}: {error}"
            raise BadInput(problem, "Check that its files are whole.") from error
        self.eval().requires_grad_(False)
        self._require_all_weights(checkpoint)
        self._require_comparable(checkpoint)

    def follow(self, recipe: Recipe) -> None:
        """Take the prompts of a text model's recipe, in place of any that its files have."""
        if recipe.page_prefix is not None:
            self.model.prompts["query"] = recipe.query_prefix or ""
            self.model.prompts["document"] = recipe.page_prefix

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        """Return what the graph gives: token vectors, pooled vectors or scores, in float32."""
        features = {"input_ids": input_ids, "attention_mask": attention_mask}
        if "token_type_ids" in self.model.tokenizer.model_input_names:
            features["token_type_ids"] = token_type_ids
        for module in self.model:
            if type(module).__name__ != "MultiVectorMask":  # which the encoder applies
                features = module(features)
        output = features[OUTPUTS[self.family]].float()
        if self.family == "cross-encoder":
            return self.model.activation_fn(output)
        return output[..., : self.model.truncate_dim]

    def parity_outputs(self) -> list[Any]:
        """Return what the library makes of the parity check's texts, each taken alone."""
        if self.family == "cross-encoder":
            return [self.model.predict(pair) for pair in parity.PAIRS]
        pages = map(self.model.encode_document, parity.TEXTS)
        return [*pages, *map(self.model.encode_query, checking.QUERIES)]

    def spec(self, checkpoint: Checkpoint) -> EncoderSpec:
        """Describe the package that runs this model as the library does."""
        is_scorer = self.family == "cross-encoder"
        return EncoderSpec(
            version=2,
            name=checkpoint.package_name,
            family=self.family,
            width=1 if is_scorer else self.model.get_embedding_dimension(),
            files={"tokenizer": EncoderFile("tokenizer.json"), "model": EncoderFile("model.onnx")},
            description=f"{TITLES[self.family]}, exported from {checkpoint.name}",
            pages=self._page_settings(),
            queries=self._query_settings(),
        )

    def write_tokenizer(self, folder: Path) -> None:
        """Save the tokenizer as the library has set it up, with ColBERT's markers as tokens."""
        backend = self.model.tokenizer.backend_tokenizer
        files.write(folder / "tokenizer.json", backend.to_str().encode())

    def write_graphs(self, folder: Path, float16: bool) -> None:
        """Write model.onnx into `folder`. This changes the model's precision and attention."""
        tracing.set_precision(self, float16)
        self.model[0].auto_model.set_attn_implementation(attention.NAME)
        ids = torch.full((2, 7), self.model.tokenizer.sep_token_id or 0)
        mask = torch.ones_like(ids)
        mask[0, 5:] = 0  # without padding, the library would leave the mask out of the trace
        examples = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
        inputs = {name: (example, tracing.TOKEN_AXES) for name, example in examples.items()}
        tracing.write_graph(self, inputs, folder / "model.onnx")

    def _page_settings(self) -> dict[str, Any]:
        transformer = self.model[0]
        config = transformer.config
        # RoBERTa's and MPNet's positions start after the id of their padding token.
        padding_id = getattr(transformer.auto_model.base_model.embeddings, "padding_idx", None)
        model_tokens = config.max_position_embeddings - (padding_id + 1 if padding_id else 0)
        most_tokens = transformer.document_length or transformer.max_seq_length
        settings = {"most_tokens": min(most_tokens, model_tokens), "model_tokens": model_tokens}
        if self.family != "cross-encoder":
            if prefix := prompt(self.model, "document", "passage", "corpus"):
                settings["prefix"] = prefix
            if skipped := self._skipped_ids():
                settings["skip_ids"] = skipped
        return settings

    def _query_settings(self) -> QuerySettings:
        if self.family == "cross-encoder":
            return QuerySettings(prompt(self.model))
        transformer = self.model[0]
        tokenizer = self.model.tokenizer
        prefix = prompt(self.model, "query")
        length = min(transformer.query_length or transformer.max_seq_length, MOST_QUERY_TOKENS)
        expansion = transformer.query_expansion
        if expansion is None:
            return QuerySettings(prefix, length=length)
        token = expansion["token"] or tokenizer.mask_token or tokenizer.eos_token
        return QuerySettings(
            prefix,
            length=expansion["length"] if expansion["strategy"] == "fixed" else length,
            pad_id=tokenizer.convert_tokens_to_ids(token),
            expand_to=expansion["length"],
            attend_to_expansion=expansion["attend"],
        )

    def _skipped_ids(self) -> list[int]:
        """Return the tokens whose vectors ColBERT drops from a page."""
        words = [word for module in self.model for word in getattr(module, "skiplist_words", ())]
        vocabulary = self.model.tokenizer.get_vocab()
        return sorted({vocabulary[word] for word in words if word in vocabulary})

    def _require_all_weights(self, checkpoint: Checkpoint) -> None:
        """Refuse a checkpoint that lacks a weight, which transformers would fill at random."""
        network = self.model[0].auto_model
        _, report = type(network).from_pretrained(
            network.name_or_path, config=network.config, output_loading_info=True
        )
        # Only a classifier uses BERT's pooler, and there its name begins with the model's.
        missing = sorted(name for name in report["missing_keys"] if not name.startswith("pooler."))
        if missing:
            raise BadInput(
                "the checkpoint's weights do not fit its architecture",
                "Nothing was exported: a weight that is not loaded would stay random.",
                [f"missing {name}" for name in missing],
            )

    def _require_comparable(self, checkpoint: Checkpoint) -> None:
        """Refuse a model whose ranking ours would not repeat: we store vectors at unit length."""
        if self.family == "cross-encoder":
            if self.model.num_labels != 1:
                problem = f"{checkpoint.name} is a classifier with {self.model.num_labels} labels"
                raise BadInput(
                    problem, "A reranker gives one score for a pair. Export one of those."
                )
            return
        is_normalised = any(type(module).__name__ == "Normalize" for module in self.model)
        similarity = self.model.similarity_fn_name
        if similarity == "manhattan" or not (is_normalised or similarity == "cosine"):
            problem = f"{checkpoint.name} ranks by the lengths of its vectors too ({similarity})"
            raise BadInput(
                problem, "Import its rankings with --run: vdrfreeze scores unit vectors."
            )
