"""The `encoder` depth: encodes a sample again, and bounds how far the score could be inflated.

A model's output is floating point, so the signed vectors need not have our bits. But a cosine
alone lets a signer aim every small difference at the judgments. So, for each task:

1. `sample` picks queries at random, the pages that decide their scores, and random pages.
2. `closeness` fails a vector that rounding cannot explain.
3. `effect` fails differences that favour the judgments more often, or by more, than noise can.
4. `bound` works out how much inflation could still have escaped.

`check` runs these in order, and `rules` holds what it found to a policy.
"""
