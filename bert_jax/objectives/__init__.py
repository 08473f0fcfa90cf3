"""What pretraining predicts: a file for each objective, with its heads, targets, loss and held-out scores."""
