"""`px.view`: chains as objects."""

from pyindex.views.create import view
from pyindex.views.view import View

__all__ = ["View", "view"]
