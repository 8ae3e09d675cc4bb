"""Runs the loop against a real llama-server, to check the protocol rather than label quality.

    pip install gguf; pytest -m live tests/api/test_llama_server.py

`llama-server` must be on the PATH. The model is downloaded, and converted for it here.
"""

import json
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

pytestmark = pytest.mark.live
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def convert_model(target):
    """Write the model in llama.cpp's format."""
    gguf = pytest.importorskip("gguf")
    from huggingface_hub import snapshot_download
    from safetensors.torch import load_file

    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    directory = Path(snapshot_download(MODEL, allow_patterns=files))
    config = json.loads((directory / "config.json").read_bytes())
    vocabulary = json.loads((directory / "tokenizer.json").read_bytes())["model"]["vocab"]
    special = json.loads((directory / "tokenizer_config.json").read_bytes())["added_tokens_decoder"]

    writer = gguf.GGUFWriter(target, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    kinds = [gguf.TokenType.NORMAL, gguf.TokenType.CONTROL]
    writer.add_token_types([kinds[str(n) in special] for n in range(len(vocabulary))])
    gguf.SpecialVocab(directory, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, stored in load_file(directory / "model.safetensors").items():
        weight = stored.float()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring dimensions.
            weight = weight.unflatten(0, (-1, 2, half)).transpose(1, 2).flatten(0, 2)
        dtype = gguf.GGMLQuantizationType.Q8_0 if weight.ndim > 1 else gguf.GGMLQuantizationType.F32
        values = gguf.quantize(weight.numpy(), dtype)
        writer.add_tensor(names.get_name(name, [".weight"]), values, raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture
def url(tmp_path):
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on the PATH")
    convert_model(tmp_path / "smol.gguf")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = ["llama-server", "-m", tmp_path / "smol.gguf", "--port", str(port), "--threads", "1"]
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--ctx-size", "8192"]) as server:
        try:
            while server.poll() is None:
                with suppress(httpx2.TransportError):
                    if httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success:
                        break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def test_local_model_needs_no_key_and_costs_nothing(run, corpus, url, query):
    options = {"oracle": "openai", "base_url": url, "relations": 2, "rounds": 1, "timeout": 900}
    result = run(**options, known=corpus["known"][:4], pool=corpus["pool"][:40])

    assert (result.state, result.spent_usd) == ("finished", 0)
    assert "smol" in result.oracle
    last = result.rounds[1]
    assert last.new_labels + last.ties + last.unusable == 4
    assert query(result, "SELECT count(*) FROM oracle_votes WHERE failure IS NULL") != [(0,)]
    purposes = query(result, "SELECT DISTINCT purpose FROM oracle_requests WHERE output_tokens")
    assert {"probe", "alignment", "refinement", "classification"} <= {name for (name,) in purposes}
