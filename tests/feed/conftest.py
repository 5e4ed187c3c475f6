from support.scenes import worker  # noqa: F401
