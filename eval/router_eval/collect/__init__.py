"""Turn a file of prompts into an outcome table: ask every model, and grade what it says."""
