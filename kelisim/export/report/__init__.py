"""Answers as pages: headline figures, charts and tables, for a file or the web application."""
