"""Who holds what. The only code that touches the kernel's tables."""
