"""Writes the GGUF file and its Modelfile."""

from contextlib import closing
from pathlib import Path

import gguf

from model.hub import Checkpoint
from model.policies.transformer.gguf_export.modelfile import ServingDefaults, format_modelfile
from model.policies.transformer.gguf_export.vocabulary import add_vocabulary
from model.policies.transformer.gguf_export.weights import add_weights, get_architecture
from model.text.renderer import Renderer

MODEL_FILE = "model.gguf"
MODELFILE = "Modelfile"


def save_gguf(
    checkpoint: Checkpoint,
    name: str,
    renderer: Renderer,
    defaults: ServingDefaults,
    output_directory: Path,
) -> None:
    """Write the float32 `checkpoint` to `output_directory`, or raise `UnsupportedGgufError`."""
    config = checkpoint.model.config
    architecture_name = gguf.MODEL_ARCH_NAMES[get_architecture(config)]
    with closing(gguf.GGUFWriter(output_directory / MODEL_FILE, architecture_name)) as writer:
        writer.add_name(name)
        add_vocabulary(writer, renderer.tokenizer, config.vocab_size)
        modelfile = format_modelfile(MODEL_FILE, renderer, defaults)
        writer.add_chat_template(checkpoint.tokenizer.get_chat_template())
        writer.add_add_bos_token(False)  # the chat template adds it
        if checkpoint.tokenizer.bos_token_id is not None:
            writer.add_bos_token_id(checkpoint.tokenizer.bos_token_id)
        # llama.cpp stops at each of these three, and passes the first to the chat template.
        eos_id = checkpoint.tokenizer.eos_token_id
        stop_ids = sorted(
            renderer.stop_ids, key=lambda id_: (id_ != eos_id, id_ != renderer.end_of_turn_id, id_)
        )
        adders = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
        for add_stop_id, token_id in zip(adders, stop_ids, strict=False):
            add_stop_id(token_id)
        add_weights(writer, checkpoint.model)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    (output_directory / MODELFILE).write_text(modelfile, encoding="utf-8", newline="\n")
