"""x"""


def debug() -> None: ...
