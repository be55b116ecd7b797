"""What a check means: config, results, judgement and reports. No GPU and no network."""
