"""The loop of bench/rl_loop.py: vLLM and a trainer have the card in turns, as in veRL or slime."""

import contextlib
import json
import multiprocessing
import os
import random
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import engine
import psutil
import pynvml
from gated import hand_in

PROMPTS, TOKENS = 4, 32
PROMPT_LENGTHS = 96, 736
SAMPLING_SECONDS = 0.01


def serve_trainer(pipe: Connection, on_pool: bool) -> None:
    import rl_trainer  # Only that process needs Transformers' model.

    rl_trainer.serve(pipe, on_pool)


class Card:
    """What all processes have on it."""

    def __init__(self) -> None:
        pynvml.nvmlInit()
        self._handle = pynvml.nvmlDeviceGetHandleByIndex(0)
        self.samples: list[int] = []
        threading.Thread(target=self._watch, daemon=True).start()

    def used(self) -> int:
        return int(pynvml.nvmlDeviceGetMemoryInfo(self._handle, pynvml.nvmlMemory_v2).used)

    def _watch(self) -> None:
        while True:
            self.samples.append(self.used())
            time.sleep(SAMPLING_SECONDS)


class Loop:
    def __init__(self, on_pool: bool, samples: int, arguments: dict[str, Any]) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        context.Process(target=serve_trainer, args=(theirs, on_pool), daemon=True).start()
        theirs.close()
        self.llm = engine.start("fork", inductor=False, arguments=arguments)
        self.card, self.samples, self.draw = Card(), samples, random.Random(1)
        self.seconds: dict[str, float] = {}
        self.peaks: dict[str, int] = {}

        self.llm.sleep(level=2)
        self.first_checksum = self.trainer("checksum")
        self.hand_back()

    def trainer(self, method: str, *arguments: Any) -> Any:
        self.pipe.send((method, arguments))
        return self.pipe.recv()

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        first, began = len(self.card.samples), time.perf_counter()
        yield
        self.seconds[name] = time.perf_counter() - began
        self.peaks[name] = max([*self.card.samples[first:], self.card.used()])

    def hand_back(self) -> None:
        with self.step("weights wake"):
            self.trainer("begin_update")
            self.llm.wake_up(["weights"])
        with self.step("update"):
            while message := self.trainer("next_bucket"):
                engine.ask(self.llm, "load_bucket", message)
        with self.step("trainer sleeps"):
            self.trainer("sleep")
        with self.step("cache wakes"):
            self.llm.wake_up(["kv_cache"])

    def roll_out(self) -> list[list[list[int]]]:
        """A batch for each prompt, of its samples."""
        lengths = [self.draw.randint(*PROMPT_LENGTHS) for _ in range(PROMPTS)]
        prompts = [self.draw.choices(range(engine.VOCABULARY), k=length) for length in lengths]
        repeated = [prompt for prompt in prompts for _ in range(self.samples)]
        answers = iter(engine.generate(self.llm, repeated, TOKENS, temperature=1))
        return [[prompt + next(answers) for _ in range(self.samples)] for prompt in prompts]

    def round(self) -> dict[str, Any]:
        with self.step("generate"):
            batches = self.roll_out()
        with self.step("engine sleeps"):
            self.llm.sleep(level=2)
        asleep = self.card.used()
        with self.step("trainer wakes"):
            self.trainer("wake")
        with self.step("train"):
            self.trainer("train", batches)
        self.hand_back()
        return {
            "seconds": dict(self.seconds),
            "peaks": dict(self.peaks),
            "asleep": asleep,
            "host": sum(each.memory_info().rss for each in psutil.Process().children()),
        }

    def has_trained_weights(self) -> bool:
        in_engine = engine.ask(self.llm, "weights_checksum")
        self.llm.sleep(level=2)
        self.trainer("wake")
        return bool(self.first_checksum != in_engine == self.trainer("checksum"))


def main() -> None:
    settings = json.loads(sys.argv[1])
    count = settings.pop("rounds")
    loop, rounds = Loop(**settings), []
    for _ in range(count):
        rounds.append(loop.round())
        print(json.dumps(rounds[-1]), flush=True)
    hand_in({"rounds": rounds, "updated": loop.has_trained_weights()})
    os._exit(0)  # The next job waits. Whoever started this one ends the engine and the trainer.


if __name__ == "__main__":
    main()
