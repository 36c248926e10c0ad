"""From what a user names as an input to checked shards of utterances."""
