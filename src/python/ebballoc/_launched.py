"""What each Python process under `ebballoc run` does before its program starts."""


def start() -> None:
    pass
