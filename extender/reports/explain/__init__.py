"""Why a pod does or does not fit, and what would change that."""
