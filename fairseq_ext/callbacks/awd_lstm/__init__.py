"""What training an AWD-LSTM needs beyond its model: averaged SGD, and its streams' state."""
