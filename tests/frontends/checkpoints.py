"""A model of transformers' under the names and settings that fairseq and WavLM save."""

_NAMES = {
    "feature_projection.layer_norm": "layer_norm",
    "feature_projection.projection": "post_extract_proj",
    "attention.": "self_attn.",
    "feed_forward.intermediate_dense": "fc1",
    "feed_forward.output_dense": "fc2",
    "gru_rel_pos_linear": "grep_linear",
    "gru_rel_pos_const": "grep_a",
    "rel_attn_embed": "relative_attention_bias",
    "parametrizations.weight.original0": "weight_g",
    "parametrizations.weight.original1": "weight_v",
    "masked_spec_embed": "mask_emb",
}


def fairseq_weights(model, prefix=""):
    config, weights = model.config, {}
    for name, tensor in model.state_dict().items():
        parts = name.split(".")
        if parts[0] == "feature_extractor":
            parts[3] = "0" if parts[3] == "conv" else "2" if config.feat_extract_norm == "group" else "2.1"
        elif parts[1:2] == ["pos_conv_embed"]:
            parts[1:3] = "pos_conv", str(int(getattr(config, "conv_pos_batch_norm", False) and parts[2] == "conv"))
        elif parts[1:2] == ["layers"] and parts[3] == "layer_norm":
            parts[3] = "self_attn_layer_norm"
        own = ".".join(parts)
        for old, new in _NAMES.items():
            own = own.replace(old, new)
        weights[prefix + own] = tensor
    return weights


def fairseq_settings(model):
    config = model.config
    return {
        "extractor_mode": "default" if config.feat_extract_norm == "group" else "layer_norm",
        "conv_feature_layers": "[(16,10,5)] + [(16, 3, 2)] * 4 + 2 * [(16,2,2)]",
        "encoder_layers": config.num_hidden_layers,
        "encoder_embed_dim": config.hidden_size,
        "encoder_attention_heads": config.num_attention_heads,
        "layer_norm_first": config.do_stable_layer_norm,
    }


def fairseq_checkpoint(model, *, normalize=False, **settings):
    task = {"normalize": normalize, "sample_rate": 16000}
    own = {"_name": model.config.model_type} | fairseq_settings(model) | settings
    return {"args": None, "cfg": {"model": own, "task": task}, "model": fairseq_weights(model)}
