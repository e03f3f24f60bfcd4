"""The release gate. A rule that matches nothing fails, so a misspelling lets nothing through.

`gate` lists the rules. `coverage` decides which tasks a name means, and has the rules on which
tasks there are. `scores` and `baseline` have the rules on what they score, and `found` gives those
the worse of what was signed and what encoding again showed.
"""
