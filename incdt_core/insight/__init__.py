"""What a report says of a model: its record on labelled rows, its segments, and how it differs from another."""
