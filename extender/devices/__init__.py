"""Where cards come from, what pods ask of them, and how an allocation is written down."""
