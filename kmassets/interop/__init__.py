"""Other tools' files made from files that exist: conversions and retrieval indexes."""
