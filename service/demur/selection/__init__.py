"""From a policy to a threshold, with error bounds and quality measures. No I/O."""
