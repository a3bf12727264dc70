"""Times creating and dropping a small CuPy array, on CuPy's own pool and on ebballoc."""

import statistics
import timeit

import cupy

import ebballoc.cupy

ALLOCATORS = {"cupy": cupy.get_default_memory_pool().malloc, "ebballoc": ebballoc.cupy.allocator}
ROUNDS, CALLS = 21, 5_000


def measure(statement: str, calls_per_statement: int) -> list[float]:
    """The median nanoseconds for each allocator. They take turns, so drift hits them alike."""
    timer = timeit.Timer(statement, globals={"empty": cupy.empty})
    repeats = CALLS // calls_per_statement
    samples: dict[str, list[float]] = {name: [] for name in ALLOCATORS}
    for _ in range(ROUNDS):
        for name, allocator in ALLOCATORS.items():
            cupy.cuda.set_allocator(allocator)
            samples[name].append(timer.timeit(repeats) / CALLS * 1e9)
    return [statistics.median(times) for times in samples.values()]


def main() -> None:
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    print(f"{'ns for each array':<40}" + "".join(f"{name:>10}" for name in ALLOCATORS))
    for label, stream in (("default", cupy.cuda.Stream.null), ("created", cupy.cuda.Stream())):
        for case, statement, calls in (
            ("one size", "empty(256, 'f')", 1),
            ("100 sizes at once", "[empty(n, 'f') for n in range(64, 6464, 64)]", 100),
        ):
            with stream:
                row = "".join(f"{time:>10.0f}" for time in measure(statement, calls))
            print(f"{f'{label} stream, {case}':<40}{row}")


if __name__ == "__main__":
    main()
