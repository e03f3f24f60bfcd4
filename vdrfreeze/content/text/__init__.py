"""From pages to their text: the benchmark's own, the text layer, or OCR. Start at `stage`."""
