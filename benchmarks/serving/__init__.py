"""How fast a bundle is served: against other servers, against the bare model, and overloaded."""
