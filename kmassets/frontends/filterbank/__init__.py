"""The log mel filter bank behind every front end but the encoders. A toolkit's package gives it a design."""
