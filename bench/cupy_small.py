"""Times creating and dropping a small CuPy array, on CuPy's own pool and on ebballoc."""

import timeit

import cupy
from tables import header, row, spread
from turns import wait_for_turn

import ebballoc.cupy

ALLOCATORS = {"cupy": cupy.get_default_memory_pool().malloc, "ebballoc": ebballoc.cupy.allocator}
ROUNDS, CALLS = 21, 5_000


def measure(statement: str, calls_per_statement: int) -> list[list[float]]:
    """Each allocator's nanoseconds in each round. They take turns, so drift hits them alike."""
    timer = timeit.Timer(statement, globals={"empty": cupy.empty})
    repeats = CALLS // calls_per_statement
    samples: dict[str, list[float]] = {name: [] for name in ALLOCATORS}
    for _ in range(1 + ROUNDS):  # the first starts CUDA and grows the pools
        for name, allocator in ALLOCATORS.items():
            cupy.cuda.set_allocator(allocator)
            samples[name].append(timer.timeit(repeats) / CALLS * 1e9)
    return [times[1:] for times in samples.values()]


def main() -> None:
    wait_for_turn()
    print(header("ns for an array", "CuPy's pool", "ebballoc"))
    for label, stream in (("default", cupy.cuda.Stream.null), ("created", cupy.cuda.Stream())):
        for case, statement, calls in (
            ("one size", "empty(256, 'f')", 1),
            ("100 sizes at once", "[empty(n, 'f') for n in range(64, 6464, 64)]", 100),
        ):
            with stream:
                times = measure(statement, calls)
            print(row(f"{label} stream, {case}", *(spread(each, 0) for each in times)))


if __name__ == "__main__":
    main()
