"""GPT-2's step in PyTorch, with a cache of a fixed size, so that it can be compiled and captured."""

import torch
import torch.nn.functional as F


class Gpt2:
    def __init__(self, tensors, dtype, compiled, length):
        self.w = {
            name: torch.from_numpy(x.T.copy() if ".c_" in name else x).to("cuda", dtype) for name, x in tensors.items()
        }
        self.width, self.layers = self.w["wte.weight"].shape[1], sum("ln_1.weight" in name for name in tensors)
        self.heads = self.width // 64
        self.caches = [
            [torch.zeros(1, self.heads, length, 64, dtype=dtype, device="cuda") for _ in "kv"]
            for _ in range(self.layers)
        ]
        self.token, self.position = (torch.zeros(1, dtype=torch.long, device="cuda") for _ in range(2))
        self.tokens, self.places = torch.zeros(length, dtype=torch.long, device="cuda"), torch.arange(length).cuda()
        step, self.graph = torch.compile(self.step) if compiled else self.step, torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            step()
        torch.cuda.synchronize()
        with torch.cuda.graph(self.graph):
            step()

    def linear(self, x, name):
        return F.linear(x, self.w[f"{name}.weight"], self.w[f"{name}.bias"])

    def norm(self, x, name):
        return F.layer_norm(x, (self.width,), self.w[f"{name}.weight"], self.w[f"{name}.bias"])

    def step(self):
        x = self.w["wte.weight"][self.token] + self.w["wpe.weight"][self.position]
        seen = (self.places <= self.position)[None, None, None]
        for n, (keys, values) in enumerate(self.caches):
            q, k, v = self.linear(self.norm(x, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn").view(3, 1, self.heads, 1, 64)
            keys.index_copy_(2, self.position, k)
            values.index_copy_(2, self.position, v)
            mixed = F.scaled_dot_product_attention(q, keys, values, seen).reshape(1, self.width)
            x = x + self.linear(mixed, f"h.{n}.attn.c_proj")
            hidden = F.gelu(self.linear(self.norm(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc"), approximate="tanh")
            x = x + self.linear(hidden, f"h.{n}.mlp.c_proj")
        self.token.copy_(F.linear(self.norm(x, "ln_f"), self.w["wte.weight"]).argmax(1))
        self.tokens.index_copy_(0, self.position, self.token)
        self.position += 1

    def generate(self, prompt, count):
        self.position.zero_()
        for token in prompt:
            self.token.fill_(token)
            self.graph.replay()
        for _ in range(count - 1):
            self.graph.replay()
        return self.tokens[len(prompt) - 1 :][:count].tolist()
