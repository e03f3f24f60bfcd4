"""An adapter's configuration is checked before its weights are read."""

import json

import pytest

from vdrfreeze.errors import BadInput
from vdrfreeze.models.export import weights


@pytest.mark.parametrize("alpha", [{}, {"lora_alpha": None}, {"lora_alpha": "8"}])
def test_an_adapter_without_a_numeric_alpha_is_refused(tmp_path, alpha):
    (tmp_path / weights.ADAPTER_CONFIG).write_text(json.dumps({"peft_type": "LORA", **alpha}))
    with pytest.raises(BadInput, match="gives no number for lora_alpha"):
        weights.with_adapter({}, tmp_path)
