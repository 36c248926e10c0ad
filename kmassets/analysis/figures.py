"""What a table or a page is filled from."""

from typing import Any

Figures = dict[str, Any]
"""JSON values by name. A figure that cannot be known is absent."""
