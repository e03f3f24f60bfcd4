"""The stages of an evaluation, which cache their work in the store and know no command."""
