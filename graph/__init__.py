"""Plans an answer as a graph of nodes, writes them and puts the answer together."""
