from support.flow import t  # noqa: F401
