"""From PDFs and stored images to RGB pixels."""
