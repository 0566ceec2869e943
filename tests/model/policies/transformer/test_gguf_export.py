import json
import shutil
import subprocess

import gguf
import numpy as np
import pytest
import torch
from tokenizers import Regex, normalizers, pre_tokenizers
from transformers import AutoModelForCausalLM

from model.policies.transformer.checkpoint import load_checkpoint
from model.policies.transformer.gguf_export.errors import UnsupportedGgufError
from model.policies.transformer.gguf_export.modelfile import ServingDefaults
from model.policies.transformer.gguf_export.writer import MODEL_FILE, MODELFILE, save_gguf
from model.policies.transformer.loading import load_remote_policy
from tests.support.tiny_model import CHATML, build_tokenizer, save_model

DEFAULTS = ServingDefaults('Say """hi"""\n{{ .Prompt }}', 0.7, 1.0, 256)
TEXT = "<|im_start|>user\nWhat is the weather like in 12345 days? \U0001f30a<|im_end|>"
GRANITE = {
    "attention_multiplier": 0.1,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "logits_scaling": 2.0,
    "head_dim": 8,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
DENSE_GRANITE_4 = GRANITE | {
    "layer_types": ["attention"] * 2,
    "mamba_n_heads": 8,
    "num_local_experts": 0,
    "position_embedding_type": "rope",
    "shared_intermediate_size": 96,
}


@pytest.fixture
def export_model(tmp_path):
    def export(model_type="llama", **options):
        name = str(save_model(tmp_path / "base", model_type, **options))
        checkpoint = load_checkpoint(name, torch.float32)
        renderer = load_remote_policy(name, context_length=64).renderer
        save_gguf(checkpoint, "tiny", renderer, DEFAULTS, tmp_path)
        return checkpoint

    return export


@torch.inference_mode()
def compute_logits(model, token_ids):
    return model(torch.tensor([token_ids])).logits[0].numpy()


@pytest.mark.slow
@pytest.mark.parametrize(("model_type", "config"), [("llama", {}), ("qwen2", {"head_dim": 8})])
def test_save_gguf_is_read_by_transformers(export_model, tmp_path, model_type, config):
    checkpoint = export_model(model_type, **config)
    exported = AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file=MODEL_FILE)
    token_ids = checkpoint.tokenizer.encode(TEXT)
    expected = compute_logits(checkpoint.model, token_ids)
    assert compute_logits(exported, token_ids) == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("llama-debug"), reason="llama.cpp is not on PATH")
@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("llama", {"tie_word_embeddings": True, "vocab_size": 400}),
        ("llama", {"rope_parameters": LLAMA3_ROPE}),
        ("mistral", {"sliding_window": None}),
        ("qwen2", {"head_dim": 8}),
        ("qwen3", {}),
        ("granite", GRANITE),
        ("granitemoehybrid", DENSE_GRANITE_4),
    ],
)
def test_save_gguf_is_run_by_llama_cpp(export_model, tmp_path, model_type, config):
    checkpoint = export_model(model_type, **config)
    prompt = "What is the weather like in 12345 days? \U0001f30a"
    command = ["llama-debug", "-m", tmp_path / MODEL_FILE, "-p", prompt, "-t", "1"]
    command += ["--save-logits", "--logits-output-dir", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    logits = np.fromfile(tmp_path / "llamacpp-model.bin", np.float32)
    expected = compute_logits(checkpoint.model, checkpoint.tokenizer.encode(prompt))[-1]
    assert logits == pytest.approx(expected, abs=0.01)


def test_save_gguf_writes_templates_and_stop_token(export_model, tmp_path):
    checkpoint = export_model(vocab_size=400)
    fields = gguf.GGUFReader(tmp_path / MODEL_FILE).fields
    assert fields["tokenizer.chat_template"].contents() == CHATML
    assert fields["tokenizer.ggml.eos_token_id"].contents() == checkpoint.tokenizer.eos_token_id
    assert len(set(fields["tokenizer.ggml.tokens"].contents())) == 400
    source, template, *parameters = (tmp_path / MODELFILE).read_text().splitlines()
    assert source == "FROM ./model.gguf"
    assert template.count('"""') == 2
    assert f"{{{{ or .System {json.dumps(DEFAULTS.system_prompt)} }}}}" in template
    assert template.endswith(r'{{ "<|im_end|>\n<|im_start|>assistant\n" }}"""')
    assert {'PARAMETER stop "<|im_end|>"', "PARAMETER repeat_penalty 1"} <= set(parameters)


@pytest.mark.parametrize(
    ("model_type", "config", "cause"),
    [
        ("gpt2", {}, "model_type=gpt2"),
        ("mistral", {"sliding_window": 16}, "sliding_window=16"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act=gelu"),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 2.0}}, "rope_type=yarn"),
    ],
)
def test_save_gguf_refuses_architecture(export_model, tmp_path, model_type, config, cause):
    with pytest.raises(UnsupportedGgufError, match=cause):
        export_model(model_type, **config)
    assert not (tmp_path / MODEL_FILE).exists()


@pytest.mark.parametrize(
    ("attribute", "step", "cause"),
    [
        ("normalizer", normalizers.Lowercase(), "normalizer Lowercase"),
        ("pre_tokenizer", pre_tokenizers.Split(Regex(r"\w+"), "isolated"), "pre-tokenizer"),
        ("decoder", None, "not a byte-level BPE"),
    ],
)
def test_save_gguf_refuses_tokenizer(export_model, attribute, step, cause):
    tokenizer = build_tokenizer()
    setattr(tokenizer.backend_tokenizer, attribute, step)
    with pytest.raises(UnsupportedGgufError, match=cause):
        export_model(tokenizer=tokenizer)


def test_save_gguf_refuses_positional_template(export_model):
    template = CHATML.replace("{{ message.role }}", "{{ loop.index }} {{ message.role }}")
    with pytest.raises(UnsupportedGgufError, match="by its position"):
        export_model(tokenizer=build_tokenizer(template))
