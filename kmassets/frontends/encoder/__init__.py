"""Neural front ends: HuBERT, wav2vec 2.0 and WavLM by our own code, and other models through transformers."""
