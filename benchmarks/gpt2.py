"""Time GPT-2 small as it generates tokens, on random weights, and check each token against NumPy.

On a GPU it is in bf16, beside hand-written PyTorch in a CUDA graph, with and without torch.compile. On the CPU it is in
f32, beside transformers. A time is the least of several texts', prompt included, over the tokens that they hold.
"""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from common import WRONG, Table, attempt, seconds, wanted

import cubelet as cb
from cubelet.examples.gpt2 import reference
from cubelet.examples.gpt2.model import Gpt2
from cubelet.examples.gpt2.weights import to_device

Generate = Callable[[Sequence[int], int], list[int]]
ROUNDS, REGRET = 3, {cb.f32: 1e-3, cb.bf16: 0.15}


def ours(tensors: dict[str, Any], dtype: cb.DType, device: str) -> Callable[[], Generate]:
    def start() -> Generate:
        model = Gpt2(weights)
        return lambda prompt, count: list(model.generate(prompt, count))

    weights = to_device(tensors, dtype, device)
    return start


def in_torch(tensors: dict[str, Any], is_compiled: bool, length: int) -> Callable[[], Generate]:
    import torch
    from contenders import gpt2_torch

    return lambda: gpt2_torch.Gpt2(tensors, torch.bfloat16, is_compiled, length).generate


def in_transformers(tensors: dict[str, Any]) -> Callable[[], Generate]:
    import torch
    import transformers

    def generate(prompt: Sequence[int], count: int) -> list[int]:
        made = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=count)
        return list(made[0, len(prompt) :].tolist())

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(eos_token_id=None)).eval()
    model.transformer.load_state_dict({name: torch.from_numpy(x) for name, x in tensors.items()}, strict=False)
    return lambda: generate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", help="run only the tools whose name contains one of these")
    parser.add_argument("--device", default=cb.devices()[:2][-1])
    parser.add_argument("--prompt", type=int, default=8, help="its tokens")
    parser.add_argument("--tokens", type=int, help="to generate: by default 248 on a GPU, and 56 on the CPU")
    options, tensors = parser.parse_args(), reference.random_tensors()
    dtype, count = (cb.f32, options.tokens or 56) if options.device == "cpu" else (cb.bf16, options.tokens or 248)
    prompt, length = list(range(1000, 1000 + options.prompt)), options.prompt + count
    tools = {"cubelet": lambda: ours(tensors, dtype, options.device)}
    if options.device == "cpu":
        tools["transformers"] = lambda: in_transformers(tensors)
    else:
        tools["torch in a graph"] = lambda: in_torch(tensors, False, length)
        tools["torch.compile in a graph"] = lambda: in_torch(tensors, True, length)

    def measure(load: Callable[[], Callable[[], Generate]]) -> tuple[float | str, float]:
        start, began = load(), time.perf_counter()
        (generate := start())(prompt, 1)
        warm_up, made = time.perf_counter() - began, generate(prompt, count)
        if len(made) != count or reference.regret(tensors, prompt, made) > REGRET[dtype]:
            return WRONG, warm_up
        return 1e6 * min(seconds(lambda: generate(prompt, count)) for _ in range(ROUNDS)) / length, warm_up

    table = Table("GPT-2 small", "µs a token", "warm-up, s")
    for name, load in tools.items():
        if wanted(name, options.filters):
            found = attempt(name, measure, load)
            table.row(name, *((found, None) if isinstance(found, str) else found))
    return table.failed


if __name__ == "__main__":
    sys.exit(main())
