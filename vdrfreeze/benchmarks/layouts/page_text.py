"""The columns in which a corpus, or paired rows, give a page's text."""

from vdrfreeze.formats.benchmark import TaskSpec

# The names that files give to a page's text, best first.
BODY = ("text", "markdown", "text_description", "page_text", "contents", "content", "body")


def body(spec: TaskSpec) -> tuple[str, ...]:
    """Return the columns of which the first that a row fills is its text."""
    named = spec.columns.get("text")
    return BODY if named is None else (named,)


def names(spec: TaskSpec) -> tuple[str, ...]:
    """Return all columns that a system which reads text may use."""
    return ("title", *body(spec))
