"""Reads images, PDFs, Word documents, spreadsheets and text into the forms that a model can take."""
