"""One cluster tied to one ledger: event handlers, leadership, and the gate that allows grants."""
