"""Operations as data: their checks, and how each becomes calls to the plugin."""
