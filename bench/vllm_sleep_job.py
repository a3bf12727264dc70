"""One engine of bench/vllm_sleep.py: it generates before and after a sleep of each level."""

import json
import os
import random
import sys
import time
from collections.abc import Callable
from typing import Any

import engine
from gated import hand_in

TOKENS = 64


def seconds_for(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def answer(llm: Any) -> list[list[int]]:
    draw = random.Random(1)
    lengths = [draw.randint(16, 512) for _ in range(engine.SEQUENCES)]
    prompts = [draw.choices(range(engine.VOCABULARY), k=length) for length in lengths]
    return engine.generate(llm, prompts, TOKENS, temperature=0)


def measure(llm: Any) -> dict[str, Any]:
    result = engine.ask(llm, "sizes")
    answers = [answer(llm)]

    result["first_sleep"] = seconds_for(lambda: llm.sleep(level=1))
    result["asleep"] = engine.ask(llm, "card_bytes")
    result["wake"] = seconds_for(llm.wake_up)
    answers.append(answer(llm))

    result["deep_sleep"] = seconds_for(lambda: llm.sleep(level=2))
    llm.wake_up(["weights"])
    engine.ask(llm, "draw_weights")
    llm.wake_up(["kv_cache"])
    answers.append(answer(llm))
    return result | {"answers": answers}


def main() -> None:
    settings = json.loads(sys.argv[1])
    llm = engine.start(**settings)
    engine.ask(llm, "draw_weights")
    if settings["method"]:
        hand_in(measure(llm))
        llm.llm_engine.engine_core.shutdown()  # the engine prints its summary as it ends
    else:
        hand_in(answer(llm))  # It only fills the compile caches.
    os._exit(0)  # The next job waits, and unloading vLLM takes seconds.


if __name__ == "__main__":
    main()
