"""ESPnet's default front end, on audio as ESPnet's recipes prepare it."""
