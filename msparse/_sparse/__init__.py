"""Every sparse operation once, with its checks and its gradient rules."""
