"""The other vendors that HAMi serves. `plain.py` serves a row of the settings; the rest add a protocol."""
