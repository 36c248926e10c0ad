"""One HTML file that shows a codebook and lets its units be heard."""
