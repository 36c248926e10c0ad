"""Kaldi-style filter banks and cepstra. fairseq's MFCC and FunASR's and WeNet's features are presets of them."""
