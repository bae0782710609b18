import socket

import gguf
import numpy as np
import pytest

from tests.local_model.hub import (
    TENSORS,
    wait_until,
)


def test_conversion_keeps_the_weights_and_pairs_rotary_rows(tiny):
    stored = {
        tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type)
        for tensor in gguf.GGUFReader(tiny).tensors
    }
    keys = TENSORS["model.layers.0.self_attn.k_proj.weight"]
    paired = [head + row + half for head in (0, 16) for row in range(8) for half in (0, 8)]
    for name, source, tolerance in [
        ("blk.0.attn_k.weight", keys[paired], 0.13),
        ("blk.0.ffn_up.weight", TENSORS["model.layers.0.mlp.up_proj.weight"], 0.13),
        ("token_embd.weight", TENSORS["model.embed_tokens.weight"], 0.01),
        ("output_norm.weight", TENSORS["model.norm.weight"], 0.005),
    ]:
        np.testing.assert_allclose(stored[name], source, atol=tolerance)


def test_a_prepared_model_leaves_no_sources_and_needs_no_network(hub):
    weights = hub.prepared()
    assert [path for path in weights.parent.iterdir() if path.suffix != ".lock"] == [weights]
    hub.requests.clear()
    assert hub.prepared() == weights
    assert hub.requests == []


def test_a_killed_download_resumes(hub, tiny):
    hub.fault = "stall"
    with hub.start_preparing() as process:
        try:
            wait_until(lambda: any(p.stat().st_size > 20_000 for p in hub.cache.glob("*/*/*")))
        finally:
            process.kill()
    assert not list(hub.cache.rglob("*.gguf"))
    hub.fault = None
    assert hub.prepared().read_bytes() == tiny.read_bytes()
    assert hub.shard_starts()[1] > 20_000


@pytest.mark.parametrize(
    ("fault", "message", "afterwards"),
    [("cut", "resumes", None), ("cut", "resumes", "no-ranges"), ("damage", "damaged", None)],
)
def test_a_failed_download_is_explained_and_then_made_good(hub, tiny, fault, message, afterwards):
    hub.fault = fault
    assert message in hub.refusal()
    hub.fault = afterwards
    assert hub.prepared().read_bytes() == tiny.read_bytes()


def test_two_processes_download_once(hub):
    hub.fault = "stall"
    first = hub.start_preparing()
    wait_until(hub.shard_starts)
    second = hub.start_preparing()
    assert "Waiting for another process" in second.stderr.readline()
    hub.released.set()
    path, progress = first.communicate(timeout=60)
    assert second.communicate(timeout=60) == (path, "")
    assert hub.shard_starts() == [0]
    size = f"{sum(map(len, hub.files.values())) / 1000:.1f} kB"
    assert f"Downloading HuggingFaceTB/SmolLM3-3B: {size} of {size}" in progress.splitlines()


def test_no_network_is_explained(hub):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "Check the network" in hub.refusal(closed.getsockname()[1])


def test_too_little_disk_is_refused_before_any_download(hub):
    hub.fault = "huge"
    assert "needs 1.3 PB of disk" in hub.refusal()
    assert {method for method, *_ in hub.requests} == {"HEAD"}


def test_a_cache_that_cannot_be_written_is_explained(hub):
    hub.cache.write_text("a file, where a folder should be")
    assert "SHOAL_CACHE" in hub.refusal()
