"""Layers of HuBERT, wav2vec 2.0, WavLM and ContentVec, computed from checkpoints in transformers' format."""
