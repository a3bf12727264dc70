"""What each Python process under `ebballoc run` does before its program starts."""

from ebballoc._install import install
from ebballoc._summary import print_at_exit


def start() -> None:
    print_at_exit()
    install()
