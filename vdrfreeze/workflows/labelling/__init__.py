"""From documents to a test set: `questions` drafts, `judge` grades, and `label` asks a person."""
