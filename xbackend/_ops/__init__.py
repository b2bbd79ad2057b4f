"""Operations as data: their checks, and how each becomes calls to the plugin."""

from .._base.compiled import search_path

__path__[:0] = search_path(__name__)
