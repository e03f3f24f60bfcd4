"""The `encoder` depth: encodes a sample again, and says what the model is proved to score.

A model's output is floating point, so the signed vectors need not have our bits. But a cosine
alone lets a signer aim every small difference at the judgments. So, for each task:

1. `sample` picks every query, every relevant page that scores, and some other pages at random.
2. `closeness` fails a vector that rounding cannot explain.
3. `effect` fails differences that favour the judgments more often, or by more, than noise can.
4. `bound` works out the score that is proved, and how many pages may have to be taken out for it.

`check` runs these in order, and `rules` holds what it found to a policy.
"""
