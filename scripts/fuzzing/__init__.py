"""Feeds damaged input to our parsers and to the model loader. Anything but an InputError is a find."""
