"""What the tests share: stand-ins, builders of small benchmarks, and oracles."""
