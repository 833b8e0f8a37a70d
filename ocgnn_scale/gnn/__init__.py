"""The network: sampling, encoders, losses, the streaming quantile, training and exact inference."""
