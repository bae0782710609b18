"""A Hub of our own, which holds a tiny random SmolLM3."""

import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gguf
import numpy as np
from gguf.vocab import bytes_to_unicode

from shoal.actors.spec.models import ModelSpec

LOCAL = ModelSpec(use="local")
WIDTH, HEADS, KEY_HEADS = 64, 4, 2
FIRST_SHARD = "model-00001-of-00002.safetensors"
MARKERS = ["<|im_start|>", "<|im_end|>"]
VOCABULARY = [*bytes_to_unicode().values(), "ab"]
SHAPES = {
    "model.embed_tokens.weight": (len(VOCABULARY) + len(MARKERS), WIDTH),
    "model.norm.weight": (WIDTH,),
    "model.layers.0.input_layernorm.weight": (WIDTH,),
    "model.layers.0.post_attention_layernorm.weight": (WIDTH,),
    "model.layers.0.self_attn.q_proj.weight": (WIDTH, WIDTH),
    "model.layers.0.self_attn.k_proj.weight": (WIDTH // HEADS * KEY_HEADS, WIDTH),
    "model.layers.0.self_attn.v_proj.weight": (WIDTH // HEADS * KEY_HEADS, WIDTH),
    "model.layers.0.self_attn.o_proj.weight": (WIDTH, WIDTH),
    "model.layers.0.mlp.gate_proj.weight": (320, WIDTH),
    "model.layers.0.mlp.up_proj.weight": (320, WIDTH),
    "model.layers.0.mlp.down_proj.weight": (WIDTH, 320),
}
random = np.random.default_rng(0)
TENSORS = {name: random.uniform(-1, 1, shape).astype(np.float32) for name, shape in SHAPES.items()}
PREPARE = """
import pathlib, sys
from shoal.actors.agent.models.local import prepare
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.models import ModelSpec
try:
    print(prepare(ModelSpec(use="local"), pathlib.Path()))
except ShoalError as error:
    sys.exit(f"ShoalError: {error}")
"""


def safetensors(names):
    header, data = {}, b""
    for name in names:
        raw = gguf.quantize(TENSORS[name], gguf.GGMLQuantizationType.BF16).tobytes()
        span = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": "BF16", "shape": SHAPES[name], "data_offsets": span}
        data += raw
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + data


def tiny_repository():
    size = len(VOCABULARY) + len(MARKERS)
    config = {
        "num_hidden_layers": 1,
        "hidden_size": WIDTH,
        "intermediate_size": 320,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "max_position_embeddings": 65536,
        "rms_norm_eps": 1e-6,
        "rope_theta": 5e6,
        "vocab_size": size,
        "bos_token_id": size - 2,
        "eos_token_id": size - 1,
    }
    tokenizer = {
        "model": {"vocab": {text: i for i, text in enumerate(VOCABULARY)}, "merges": [["a", "b"]]},
        "added_tokens": [
            {"id": i, "content": text, "special": True}
            for i, text in enumerate(MARKERS, len(VOCABULARY))
        ],
    }
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        FIRST_SHARD: safetensors(list(SHAPES)[:-1]),
        "model-00002-of-00002.safetensors": safetensors(list(SHAPES)[-1:]),
    }


class Hub(ThreadingHTTPServer):
    """`fault` strikes the first shard: stall, cut, damage, huge or no-ranges."""

    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.cache, self.files, self.fault = cache, tiny_repository(), None
        self.requests, self.released = [], threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def start_preparing(self, port=None):
        environment = {name: value for name, value in os.environ.items() if name[:3] != "HF_"}
        environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{port or self.server_port}",
            "HF_HOME": str(self.cache.parent / "hf"),
            "SHOAL_CACHE": str(self.cache),
            "no_proxy": "127.0.0.1",
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-c", PREPARE], env=environment, **pipes)

    def prepared(self):
        out, errors = self.start_preparing().communicate(timeout=60)
        assert out, errors
        return Path(out.strip())

    def refusal(self, port=None):
        _, errors = self.start_preparing(port).communicate(timeout=60)
        assert errors.splitlines()[-1].startswith("ShoalError"), errors
        assert not list(self.cache.rglob("*.gguf"))
        return errors

    def shard_starts(self):
        return [start for *request, start in self.requests if request == ["GET", FIRST_SHARD]]


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        body = self.server.files[name]
        fault = self.server.fault if name == FIRST_SHARD else None
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((self.command, name, start))
        ranged = "Range" in self.headers and fault != "no-ranges"
        rest = body[start:] if ranged else body
        git_object = hashlib.sha1(b"blob %d\0" % len(body) + body)
        digest = git_object if name == "config.json" else hashlib.sha256(body)
        self.send_response(206 if ranged else 200)
        self.send_header("ETag", f'"{digest.hexdigest()}"')
        self.send_header("Content-Length", str(10**15 if fault == "huge" else len(rest)))
        self.end_headers()
        if self.command == "HEAD":
            return
        half = len(rest) // 2
        self.wfile.write(rest[:half])
        if fault == "stall":
            self.server.released.wait()
        if fault != "cut":
            self.wfile.write(rest[half:][::-1] if fault == "damage" else rest[half:])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
