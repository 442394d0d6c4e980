"""Speed benchmarks. Each module is one command that measures us beside a peer in one run."""
