"""The frames of one rank, whether they are stacked in a file, stored utterance by utterance, or still audio."""
