"""Our scorer for OmniDocBench v1.5, which needs the extra `parsing`. It is not the official one."""
