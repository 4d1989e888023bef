"""HAMi's device plugin for NVIDIA cards, and what its scheduler leaves behind."""
