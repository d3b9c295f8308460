"""What turns a batch of samples into rows of a result: attacks, certificates and the checks around them."""
