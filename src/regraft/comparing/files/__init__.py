"""Compare what two files hold, name by name: their tensors, their other values and their layers. Nothing is run."""
