"""Have a model judge answers, and compare a router's answers with the premium model's."""
