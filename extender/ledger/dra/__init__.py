"""Dynamic Resource Allocation in the ledger."""
