"""SmolLM3's safetensors to a 4-bit GGUF file, a few rows at a time."""

import json
import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Precision
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from shoal.actors.agent.models.local.progress import progress

ARCHITECTURE = gguf.MODEL_ARCH.SMOLLM3
ROWS_AT_ONCE = 256


def convert(config_file: Path, tokenizer_file: Path, shards: Sequence[Path], target: Path) -> None:
    config = json.loads(config_file.read_bytes())
    names = gguf.get_tensor_name_map(ARCHITECTURE, config["num_hidden_layers"])
    tensors = {
        names[name.removesuffix(".weight")] + ".weight": tensor
        for shard in shards
        for name, tensor in SafetensorsLocal(shard).tensors.items()
    }
    rotary_heads = {
        "attn_q": config["num_attention_heads"],
        "attn_k": config["num_key_value_heads"],
    }
    sizes = {name: _stored_bytes(name, tensor) for name, tensor in tensors.items()}
    with (
        closing(gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[ARCHITECTURE])) as writer,
        progress("Converting to 4 bits", sum(sizes.values())) as advance,
    ):
        _add_dimensions(writer, config)
        _add_tokenizer(writer, json.loads(tokenizer_file.read_bytes()), config)
        for name, tensor in tensors.items():
            writer.add_tensor_info(
                name, tensor.shape, np.dtype(np.float32), sizes[name], _precision(name, tensor)
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in tensors.items():
            rows = _quantized(name, tensor)
            if heads := rotary_heads.get(name.split(".")[-2]):
                rows = _interleaved(rows, heads)
            writer.write_tensor_data(rows)
            advance(rows.nbytes)


def _add_dimensions(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(
    writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any]
) -> None:
    tokens = {
        index: (text, gguf.TokenType.NORMAL) for text, index in tokenizer["model"]["vocab"].items()
    }
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    texts, kinds = zip(*(tokens[index] for index in range(config["vocab_size"])), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _precision(name: str, tensor: LocalTensor) -> Precision:
    if len(tensor.shape) == 1:
        return Precision.F32
    # The embeddings are also the output layer, where rounding costs the most.
    return Precision.Q8_0 if name == "token_embd.weight" else Precision.Q4_0


def _stored_bytes(name: str, tensor: LocalTensor) -> int:
    return math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, _precision(name, tensor)))


def _quantized(name: str, tensor: LocalTensor) -> NDArray[np.uint8]:
    height, width = math.prod(tensor.shape[:-1]), tensor.shape[-1]
    stored = np.empty((height, _stored_bytes(name, tensor) // height), np.uint8)
    with tensor.data_range.filename.open("rb") as file:
        file.seek(tensor.data_range.offset)
        for start in range(0, height, ROWS_AT_ONCE):
            rows = stored[start : start + ROWS_AT_ONCE]
            source = np.frombuffer(file.read(len(rows) * width * 2), np.uint8)
            values = gguf.dequantize(source.reshape(len(rows), -1), Precision[tensor.dtype])
            rows[:] = gguf.quantize(values, _precision(name, tensor)).view(np.uint8)
    return stored


def _interleaved(rows: NDArray[np.uint8], heads: int) -> NDArray[np.uint8]:
    """The source rotates each head's two halves against each other; llama.cpp, adjacent rows."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
