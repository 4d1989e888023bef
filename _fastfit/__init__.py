"""The compiled fit kernel: columns of numbers and name bytes, with no I/O."""
