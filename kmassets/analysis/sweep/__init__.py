"""Fits many settings to one reading of the frames, and judges each on utterances that it did not see."""
